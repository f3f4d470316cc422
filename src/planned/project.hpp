#pragma once

#include <string>

#include "runwax/layout/secrets.hpp"
#include "runwax/plan/accepted_plan.hpp"
#include "runwax/receipt/run.hpp"

// Writes the private record of a run, in `create`: which project it is of, and what it was to do.
namespace runwax::planned {

// The first is the run's project.
std::vector<std::string> projects_of(const plan::AcceptedPlan& plan);

// Engines draw their ids, so one that comes again is the same container. Other callers reuse ids.
bool continues_at_restart(const plan::AcceptedPlan& plan, const std::string& container);

// `first_of_line` is empty unless the run continues another.
void record_run(const site::Site& site, const plan::AcceptedPlan& plan,
                const layout::Secrets& secrets, const receipt::Run& run,
                const std::string& first_of_line);
// As far as the config tells, so that a refusal is its project's last run too. Never fails.
void record_refused_run(const site::Site& site, const spec::Config& config,
                        const std::string& run_id);

}  // namespace runwax::planned
