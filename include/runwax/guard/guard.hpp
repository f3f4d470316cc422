#pragma once

#include "runwax/launch/launch.hpp"

// The guard: the workload's parent, which holds it at exec, passes signals on and reaps. `create`
// and `exec` make the step, and it runs inside the container.
namespace runwax::guard {

struct GuardPost {
  int link = -1;      // to the supervisor
  int terminal = -1;  // the engine's, whose signals the guard receives
  bool first = true;  // PID 1 of the container; otherwise the parent of one `exec`
  std::optional<uint64_t> memory_limit;
  // The engine's stderr, and what the guard writes there if the supervisor dies.
  int errors = -1;
  std::string last_words;
};

// The step at which the process splits in two. The child goes on as the workload, traced so that it
// stops when it is executed. The parent stays as its guard, and runs no later step.
launch::Call split_off_guard(GuardPost post);

// The OOM score for a process of `exec`: the one that it would have, or as much more as makes the
// kernel kill it before the container's guard.
std::optional<int> score_above_guard(pid_t guard, uint64_t memory_limit, std::optional<int> given);

}  // namespace runwax::guard
