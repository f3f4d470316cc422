#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The hierarchies that the caller sees in /sys/fs/cgroup. For `runwax` and `runwax-plan`.
namespace runwax::cgroup {

inline constexpr std::string_view kMountRoot = "/sys/fs/cgroup";

// A line of /proc/PID/cgroup.
struct Membership {
  std::string controllers;  // such as "cpu,cpuacct" or "name=systemd"; empty for v2
  std::string path;
};

struct MountedHierarchy {
  std::string name;  // in /sys/fs/cgroup; empty on a pure v2 host
  Membership caller;
};

std::vector<Membership> read_memberships(const std::string& process);
std::vector<MountedHierarchy> find_hierarchies(std::string_view controller = "");
// On v2 that is the one hierarchy, whichever controllers it has.
std::optional<MountedHierarchy> find_memory_hierarchy();
std::string mount_point(std::string_view name);
// The directory of a path from /proc/PID/cgroup; the mount point if the mount does not show it.
std::string directory_of(std::string_view name, std::string_view path);

// The controllers that a v2 cgroup will have once `enable_controllers` has run for it.
std::vector<std::string> reachable_controllers(const std::string& directory);
// Makes the ancestors of a v2 cgroup, and passes down every controller that they can pass.
void enable_controllers(const std::string& directory);

}  // namespace runwax::cgroup
