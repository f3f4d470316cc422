#pragma once

#include "runwax/changes/resume.hpp"
#include "runwax/plan/accepted_plan.hpp"

// Finds the run that a new one continues, and holds it to the new one's plan. For `create`.
namespace runwax::planned {

// What a run gets of those before it.
struct Inheritance {
  [[nodiscard]] const changes::EarlierRun* run() const { return earlier ? &*earlier : nullptr; }
  [[nodiscard]] std::string first_of_line() const { return earlier ? earlier->first : ""; }
  // Once they are copied. The earlier run can be dropped from then on.
  void close_files();

  std::optional<changes::EarlierRun> earlier;
  std::string project;             // whose caches it gets; empty if it has none
  std::vector<std::string> notes;  // for its stderr
};

// It continues the run that the annotation names or, if an engine restarts a container, that
// container's last run. Refuses a named one that cannot be continued.
Inheritance inherit(const site::Site& site, const plan::AcceptedPlan& plan,
                    const std::string& container);

}  // namespace runwax::planned
