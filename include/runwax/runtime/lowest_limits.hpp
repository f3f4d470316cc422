#pragma once

#include "runwax/cgroup/cgroup.hpp"
#include "runwax/state/store.hpp"

// The lowest limits that a planned container has had, which its last receipt states. For `update`
// and the supervisor.
namespace runwax::runtime {

// Of `memory` and `pids`, with those that are in force now.
cgroup::Limits lowest_limits(const state::Entry& entry, const cgroup::Cgroup& cgroup);
// Before the limits change, with the entry locked.
void remember_limits(const state::Entry& entry, const cgroup::Cgroup& cgroup);

}  // namespace runwax::runtime
