#pragma once

#include <string>
#include <vector>

#include "runwax/changes/store.hpp"

// Why a change set may hold half-done work. `apply` and the gate ask the same questions, and take
// the same flags for an answer.
namespace runwax::changes {

// A check that a flag can lift.
struct Demand {
  [[nodiscard]] bool holds() const { return fault.empty() || allowed; }

  std::string check;
  std::string fault;      // empty if there is none
  std::string otherwise;  // what is so without a fault; empty if that needs no mention
  std::string flag;
  bool allowed = false;
};

struct Tolerance {
  bool failure = false;
  bool limits = false;
  bool omitted = false;
};

// That the run exited with 0, and hit no limit.
std::vector<Demand> demand_good_end(const receipt::Outcome& outcome, const Tolerance& tolerance);
Demand demand_every_change(const Claim& claim, const Tolerance& tolerance);

}  // namespace runwax::changes
