#pragma once

#include <string>

#include "runwax/policy/plan.hpp"
#include "secrets.hpp"

// Writes the private record of a run, in `create`: which project it is of, and what it was to do.
namespace runwax::planned {

void record_run(const policy::Site& site, const policy::Plan& plan, const Secrets& secrets,
                const std::string& run_id);
// As far as the config tells, so that a refusal is its project's last run too. Never fails.
void record_refused_run(const policy::Site& site, const spec::Config& config,
                        const std::string& run_id);

}  // namespace runwax::planned
