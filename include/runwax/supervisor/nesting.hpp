#pragma once

#include "runwax/cgroup/cgroup.hpp"
#include "runwax/plan/accepted_plan.hpp"
#include "runwax/runtime/options.hpp"

// What `nested-sandbox` needs beside a wider seccomp filter. Each does nothing for another plan.
namespace runwax::supervisor {

// The kernel lets a user namespace mount a procfs only if its mount namespace has one with nothing
// masked. The first adds that one, and the second covers the directory above it.
void add_spare_procfs(plan::AcceptedPlan& plan);
void cover_spare_procfs(const plan::AcceptedPlan& plan, runtime::Additions& additions);

// Keeps the limits out of reach of a workload that makes a cgroup namespace and mounts its root.
void move_below_limits(const plan::Plan& plan, const cgroup::Cgroup& cgroup, pid_t workload);

// The start receipt's `given_up`.
json::Value given_up_for_nesting(const plan::Plan& plan);

}  // namespace runwax::supervisor
