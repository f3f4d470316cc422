#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runwax/receipt/events.hpp"

// How a run was widened while it went on. Every receipt of a run has the plan that it began with,
// so whatever speaks of its reach or its limits must add these. For the operator's verbs.
namespace runwax::receipt {

class Amendments {
 public:
  // Takes the run's receipts in order, of any event.
  void add(const Receipt& receipt);

  [[nodiscard]] bool empty() const { return all_.empty(); }
  [[nodiscard]] const std::vector<Amend>& all() const { return all_; }
  // The egress rules beside the plan's.
  [[nodiscard]] Names rules() const;
  // The last that took the place of the plan's.
  [[nodiscard]] std::optional<sys::Duration> wall_limit() const;
  // Such as "allowed a.test:443; extended the wall limit to 1h".
  [[nodiscard]] std::string describe() const;

 private:
  std::vector<Amend> all_;
};

}  // namespace runwax::receipt
