#pragma once

#include "runwax/runtime/container.hpp"
#include "runwax/runtime/options.hpp"

// The runtime's part in making a process: what only the outside can do. For `runwax` and
// `runwax-plan`.
namespace runwax::runtime {

// A detached, id-mapped mount if the config asks for one, and otherwise the source as the process's
// mount namespace has it.
sys::Fd open_mount_source(pid_t process, const spec::Mount& mount);
// What `PendingProcess::announce` does, for any process.
void announce_process(pid_t pid, sys::Fd& terminal, const ProcessOptions& options,
                      std::string_view kind);
void move_net_devices(pid_t process, const std::vector<spec::NetDevice>& devices);
void send_seccomp_listener(const spec::Config& config, json::Value state, pid_t process,
                           int listener);

}  // namespace runwax::runtime
