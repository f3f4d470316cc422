#pragma once

#include <string>

#include "runwax/layout/layout.hpp"

// Landlock and the baseline seccomp filter, which the workload puts on itself before exec.
namespace runwax::guard {

// The Landlock rules of a run: it may read its own mounts, and write to the writable ones. Empty
// without Landlock. Adds the step that completes them inside the container.
sys::Fd make_ruleset(const plan::AcceptedPlan& plan, const layout::Layout& layout,
                     runtime::Additions& additions);

struct Restraints {
  int link = -1;     // the results of the self-tests go there
  int ruleset = -1;  // none: no Landlock
  std::string cache_directory;
  bool writes_to_host = false;  // then no file may get a setuid bit or a capability
  bool nested_sandbox = false;
};

// Gives a descriptor that must stay open until the process is made.
[[nodiscard]] sys::Fd add_restraints(runtime::Additions& additions, const Restraints& restraints);

}  // namespace runwax::guard
