#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "runwax/plan/accepted_plan.hpp"
#include "runwax/plan/sources.hpp"

// The steps of `judge`. Each holds one part of `plan.config`, at first a copy of the engine's, to
// its rules, and leaves there what the run is to get.
namespace runwax::plan {

inline constexpr size_t kMaxMounts = 1024;

void require_unprivileged(const spec::Config& config);
// The annotations and mount options that instruct a runtime. Comes before mounts are replaced.
void judge_extensions(const AcceptedPlan& plan, Problems& problems);
void judge_namespaces(spec::Config& config, Problems& problems);
// runwax runs its own hook when the time has come, whatever stage the engine lists it at.
void drop_receipt_hook(spec::Hooks& hooks);
void judge_hooks(AcceptedPlan& plan, Problems& problems);
void judge_settings(AcceptedPlan& plan, Problems& problems);
// Foresees what the receipt hook would refuse of the held process.
void require_fit_to_nest(const AcceptedPlan& plan);

// Comes before `judge_mounts`, since rootless engines ask for a device by a bind mount.
void judge_devices(AcceptedPlan& plan, Problems& problems);
// Also opens the sources of `within` grants.
void judge_mounts(AcceptedPlan& plan, const Fence& fence, Problems& problems);

// The kernel's filesystems, each at its usual place and with our options.
class KernelMounts {
 public:
  // False if the mount is none of them.
  bool take(const spec::Mount& asked);
  // Makes them the config's mounts, and adds the standard masked and read-only paths.
  void install(spec::Config& config) const;

 private:
  std::vector<spec::Mount> taken_;
};

// A destination is often a host path too, so the receipt gets only the mount's key.
Refusal refuse_mount(std::string_view code, const spec::Mount& mount, std::string_view fault,
                     std::string_view remedy);

}  // namespace runwax::plan
