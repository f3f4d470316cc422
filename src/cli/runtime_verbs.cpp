#include "runwax/cli/runtime_verbs.hpp"

#include <array>

#include "runwax/cli/dispatch.hpp"

namespace runwax::cli {

std::span<const Verb> runtime_verbs() {
  static constexpr auto kVerbs = std::to_array<Verb>({
      {"create", "make a container from a bundle", create_verb},
      {"start", "run the workload of a created container", start_verb},
      {"run", "create and start a container, and wait for it", run_verb},
      {"exec", "run another process in a container", exec_verb, /*failure_code=*/255},
      {"state", "print a container's state", state_verb},
      {"list", "list the containers", list_verb},
      {"kill", "send a signal to a container", kill_verb},
      {"delete", "remove a container", delete_verb},
      {"spec", "write a config.json to start from", spec_verb},
      {"features", "print what this runtime supports", features_verb},
      {"ps", "list a container's processes", ps_verb},
      {"pause", "freeze a container's processes", pause_verb},
      {"resume", "thaw a paused container", resume_verb},
      {"update", "change a container's limits", update_verb},
      {"events", "print a container's statistics and OOM events", events_verb},
  });
  return kVerbs;
}

}  // namespace runwax::cli
