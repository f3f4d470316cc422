#pragma once

#include <string>

// The one question that `runwax` asks of the policy, before it makes a plain container.
namespace runwax::cli {

// The policy's `require_plan`, for the program that knows nothing else of policies. Without a
// policy it is false, at the cost of one failed open. Fails if there is one that cannot be read.
bool policy_requires_plan(const std::string& config_dir);

}  // namespace runwax::cli
