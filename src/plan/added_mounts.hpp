#pragma once

#include <optional>
#include <string>

#include "runwax/plan/accepted_plan.hpp"

// The mounts that podman and CRI-O add because of how the host is set up, and that no -v asked for.
// None of their sources is ever mounted, so a wrong guess exposes nothing. For `create` and
// `check`.
namespace runwax::plan {

// Notes what the run gets in its place. False if the mount is none of them.
bool substitute_added_mount(const spec::Mount& mount, AcceptedPlan& plan);

// For one that stands for a flag which a run cannot have. It names that flag.
std::optional<Refusal> refuse_added_mount(const spec::Mount& mount, const spec::Config& config);

// Any other mount is the user's, who may have asked for it in more than one place.
std::string way_to_leave_out(const spec::Config& config);

}  // namespace runwax::plan
