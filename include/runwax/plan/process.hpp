#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runwax/json/document.hpp"
#include "runwax/refusal/problems.hpp"
#include "runwax/spec/process.hpp"
#include "runwax/sys/units.hpp"

// The rules for a process of a planned container: the first, and any that `exec` adds.
namespace runwax::plan {

// Of the engine's variables, sorted. Those that the policy or runwax sets count as passed.
struct VariableNames {
  std::vector<std::string> passed;
  std::vector<std::string> dropped;
};

// What `create` saves for `exec`. It holds the policy's values of variables: keep it private.
struct ProcessRules {
  static constexpr bool kVerbatim = true;

  bool allow_exec = false;
  std::optional<sys::Time> expires;
  spec::CapabilitySet capabilities = 0;  // all that may be asked for
  std::vector<std::string> env;
  std::string home;
  std::string apparmor_profile;
  std::string selinux_label;
};

// With the filtered environment, HOME, no-new-privileges, and capability sets that are present.
struct JudgedProcess {
  spec::Process process;
  VariableNames variables;
};

// Docker's default fourteen.
spec::CapabilitySet default_capabilities();

JudgedProcess judge_process(const ProcessRules& rules, const spec::Process& asked,
                            Problems& problems);

// Throws a Refusal. `document` is the file of `exec --process`, if there is one.
JudgedProcess judge_exec(const ProcessRules& rules, const spec::Process& asked,
                         const json::Document* document = nullptr);

}  // namespace runwax::plan
