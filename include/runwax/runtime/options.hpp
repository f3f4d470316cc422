#pragma once

#include <array>
#include <string>
#include <vector>

#include "runwax/launch/launch.hpp"

// What the command line and a plan add to a config when a process is made. For `runwax` and
// `runwax-plan`.
namespace runwax::runtime {

// How a new process is connected to its caller. Paths are absolute, or empty if not wanted.
struct ProcessOptions {
  std::string pid_file;
  std::string console_socket;
  std::string pidfd_socket;
  std::array<int, 3> stdio{0, 1, 2};
  int listen_fds = 0;       // from socket activation
  int preserved_fds = 0;    // after those
  bool foreground = false;  // the caller stays, and relays the terminal
};

struct CreateOptions {
  std::string state_root;
  std::string id;
  ProcessOptions process;
  std::string notify_socket;
  uid_t owner = ::geteuid();  // before a layer above enters a user namespace
  bool systemd_cgroup = false;
  bool no_cgroup = false;
  bool rootless = false;
  bool no_pivot = false;
  bool no_new_keyring = false;
};

// What a layer above adds to the making of a process.
struct Additions {
  int root_mount = -1;                                     // a detached mount to use as the root
  std::optional<std::pair<dev_t, ino_t>> rootfs_identity;  // of what that mount was made from
  launch::Steps mounts;                                    // after the config's mounts and devices
  launch::Steps before_workload;  // the container is built, and no privilege is dropped yet
  launch::Steps confinement;      // as the workload's user, before the config's seccomp filter
  std::vector<int> descriptors;   // that those steps name; closed before `confinement`
  std::vector<int> confinement_descriptors;  // open until exec
  std::optional<std::array<int, 3>> stdio;   // instead of the caller's
  bool nests_user_namespace = false;
  bool supervised = false;
};

}  // namespace runwax::runtime
