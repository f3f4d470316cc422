#pragma once

#include <string>

#include "runwax/plan/process.hpp"
#include "runwax/receipt/run.hpp"
#include "runwax/state/store.hpp"

// What `create` leaves in the container's state for `exec` and `delete`, which get neither
// --config nor the annotations again.
namespace runwax::messages {

struct RunState {
  static constexpr int kVersion = 1;

  void save(const state::Entry& entry) const;
  static RunState load(const state::Entry& entry);

  std::string config_dir;
  std::string data_dir;
  receipt::Run run;
  plan::ProcessRules process_rules;
};

}  // namespace runwax::messages
