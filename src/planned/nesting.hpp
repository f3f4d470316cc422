#pragma once

#include "runwax/plan/accepted_plan.hpp"
#include "runwax/runtime/options.hpp"

// What `create` does for `nested-sandbox`, beside widening the seccomp filter. Each does nothing
// for another plan.
namespace runwax::planned {

// The kernel lets a user namespace mount a procfs only if its mount namespace has one with nothing
// masked. The first adds that one, and the second covers the directory above it.
void add_spare_procfs(const plan::Plan& plan, spec::Config& config);
void cover_spare_procfs(const plan::AcceptedPlan& plan, runtime::Additions& additions);

// The start receipt's `given_up`.
std::vector<std::string> given_up_for_nesting(const plan::Plan& plan);

}  // namespace runwax::planned
