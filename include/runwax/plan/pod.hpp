#pragma once

#include <optional>
#include <string>

#include "runwax/json/document.hpp"
#include "runwax/spec/config.hpp"

// Which containers a plan is for. A pod's annotations reach all of its containers, and an image
// can add its own, so no annotation alone makes a container plain.
namespace runwax::plan {

// The uid of the Kubernetes pod that the container belongs to, by the cgroup that the engine chose.
std::optional<std::string> pod_uid(const spec::Config& config);

// Whether this is the container that only holds a pod's namespaces.
bool is_sandbox(const spec::Config& config);

// Whether the annotations ask for no plan for this container: it has none of ours, or it belongs to
// a pod whose plan is for another.
bool asks_for_no_plan(const spec::Config& config);

// True for a sandbox and, unless the policy has `require_plan`, for a container that asks for no
// plan. Give all others to `resolve`. Refuses if the answer hangs on a policy that does not tell.
bool runs_plain(const spec::Config& config, const json::Document& policy);

}  // namespace runwax::plan
