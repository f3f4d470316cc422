#pragma once

#include "runwax/json/value.hpp"
#include "runwax/refusal/problems.hpp"

// A key that a later engine adds could open a way out, so a planned run refuses it by its path.
namespace runwax::plan {

void require_judged_keys(const json::Value& config, Problems& problems);
// For the document of `exec --process`.
void require_judged_process_keys(const json::Value& process, Problems& problems);

}  // namespace runwax::plan
