#pragma once

#include <map>
#include <string>

#include "runwax/cgroup/cgroup.hpp"

// What a container has from the host. CRIU saves only a name for each such thing, and a restore
// says what the name stands for now. The names are runc's. For `runwax-plan`.
namespace runwax::checkpoint {

// Fails without root, and on a setting that a restore would lose. A checkpoint asks too, so that it
// never ends a container that cannot come back.
void require_restorable(const spec::Config& config);

// The host's path for each place in the container at which one is mounted.
std::map<std::string, std::string> host_mounts(const spec::Config& config,
                                               const cgroup::Cgroup& cgroup);

// The name of a joined namespace that CRIU leaves out of a checkpoint. Empty for any other.
std::string namespace_key(const spec::Namespace& entry);

// CRIU's name for one of a container's `Facts::streams`. Empty if it cannot be handed over.
std::string stream_key(const std::string& name);

}  // namespace runwax::checkpoint
