#pragma once

#include "runwax/cgroup/cgroup.hpp"
#include "runwax/launch/launch.hpp"
#include "runwax/runtime/options.hpp"

// The parts that turn a config into launch steps. For `runwax` and `runwax-plan`.
namespace runwax::runtime {

// Whether the new process must wait until the runtime has mapped its ids or placed it.
bool waits_for_runtime(const launch::Launch& launch, bool needs_admission);

void add_cgroup_entry(launch::Launch& launch, launch::Steps& steps, cgroup::JoinHandles handles);
// From the clone to the namespaces' own settings.
void add_namespace_steps(launch::Launch& launch, const spec::Config& config,
                         cgroup::JoinHandles handles);
// In a user namespace, from the caller's ids to those of the container.
void add_owner_steps(launch::Steps& steps, const spec::Config& config, const spec::User& user);
void add_namespace_settings(launch::Steps& steps, const spec::Config& config);

void add_mount_steps(launch::Steps& steps, const spec::Config& config,
                     const cgroup::Cgroup& cgroup);
void add_device_steps(launch::Launch& launch, const spec::Config& config, bool supervised);
// From the read-only remounts to the change of root.
void add_root_entry_steps(launch::Steps& steps, const spec::Config& config, bool no_pivot);
launch::OpenRoot open_root_step(const spec::Config& config, const Additions& additions);

// What a user namespace would leave the process unable to do.
void add_privileged_settings(launch::Steps& steps, const spec::Process& process,
                             bool enters_user_namespace);
void add_label_steps(launch::Steps& steps, const spec::Process& process);
void add_keyring_steps(launch::Steps& steps, const spec::Process& process, const std::string& id);

struct Workload {
  const spec::Config& config;
  const spec::Process& process;
  const ProcessOptions& options;
  std::string cache_directory;
  bool has_all_capabilities = false;  // as the maker or joiner of a user namespace
  bool supervised = false;
};

// From the terminal to the point where the process waits to be started.
void add_workload_steps(launch::Launch& launch, const Workload& workload, Additions& additions);

}  // namespace runwax::runtime
