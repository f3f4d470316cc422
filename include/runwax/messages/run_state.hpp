#pragma once

#include <string>

#include "runwax/plan/process.hpp"
#include "runwax/receipt/run.hpp"
#include "runwax/state/store.hpp"

namespace runwax::messages {

// What later verbs need of a plan. They get neither --config nor the annotations again.
struct RunState {
  void save(const state::Entry& entry) const;
  static RunState load(const state::Entry& entry);
  // Whether it has a `direct` grant.
  [[nodiscard]] bool writes_to_host() const;
  [[nodiscard]] bool allows_nesting() const;

  std::string config_dir;
  std::string data_dir;
  receipt::Run run;
  plan::ProcessRules process_rules;
};

}  // namespace runwax::messages
