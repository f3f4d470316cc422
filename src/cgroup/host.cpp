#include "runwax/cgroup/host.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include "runwax/cgroup/files.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/mount_table.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::cgroup {
namespace {

bool is_mounted(std::string_view name, long magic) {
  struct statfs status{};
  const std::string path = mount_point(name);
  return was_found(::statfs(path.c_str(), &status), path) && status.f_type == magic;
}

// Empty if the hierarchy is not mounted in any of its usual places.
std::string find_mount_name(std::string_view controllers) {
  if (controllers.empty()) {
    return is_mounted("unified", CGROUP2_SUPER_MAGIC) ? "unified" : "";
  }
  std::vector<std::string_view> names = sys::split(controllers, ',');
  if (names.size() > 1) {
    names.insert(names.begin(), controllers);
  }
  for (std::string_view name : names) {
    name.remove_prefix(name.starts_with("name=") ? name.find('=') + 1 : 0);
    if (is_mounted(name, CGROUP_SUPER_MAGIC)) {
      return std::string(name);
    }
  }
  return "";
}

// The cgroup that a mount shows at its top.
std::string mounted_cgroup(const std::string& mount) {
  const uint64_t id = sys::mount_id(sys::open_file(AT_FDCWD, mount, O_PATH).get());
  for (const sys::MountEntry& entry : sys::read_mount_table("/proc/self/mountinfo")) {
    if (entry.id == id) {
      return entry.root;
    }
  }
  return "/";
}

std::vector<std::string> read_words(const std::string& directory, std::string_view file) {
  return sys::words(read_control(directory, file).value_or(""));
}

// From the mount point down to the parent.
std::vector<std::string> ancestors_of(const std::string& directory) {
  std::vector<std::string> ancestors;
  for (std::string path = directory; path.size() > kMountRoot.size();) {
    path = sys::parent_path(path);
    ancestors.insert(ancestors.begin(), path);
  }
  return ancestors;
}

// Only the true root, which has no cgroup.type, may both hold processes and pass controllers down.
// The kernel would let another pass cpu and pids, and then keep every process out of its children.
bool can_pass_controllers(const std::string& directory) {
  const std::string file = directory + "/cgroup.subtree_control";
  return ::faccessat(AT_FDCWD, file.c_str(), W_OK, AT_EACCESS) == 0 &&
         (!path_exists(directory + "/cgroup.type") ||
          read_control(directory, "cgroup.procs").value_or("").empty());
}

void pass_controllers(const std::string& directory) {
  const auto passed = read_words(directory, "cgroup.subtree_control");
  const auto present = read_words(directory, "cgroup.controllers");
  if (passed == present || !can_pass_controllers(directory)) {
    return;
  }
  const sys::Fd file = sys::open_file(AT_FDCWD, directory + "/cgroup.subtree_control", O_WRONLY);
  for (const std::string& controller : present) {
    if (!sys::contains(passed, controller)) {
      // A controller that the kernel refuses is reported by the limit that needs it.
      const std::string request = "+" + controller;
      [[maybe_unused]] const ssize_t written = ::write(file.get(), request.data(), request.size());
    }
  }
}

}  // namespace

std::string mount_point(std::string_view name) {
  return name.empty() ? std::string(kMountRoot) : sys::join_path(kMountRoot, name);
}

std::vector<Membership> read_memberships(const std::string& process) {
  const std::string lines =
      sys::try_read_file(AT_FDCWD, fmt::format("/proc/{}/cgroup", process)).value_or("");
  std::vector<Membership> memberships;
  for (std::string_view line : sys::split(lines, '\n')) {
    line.remove_prefix(line.find(':') + 1);
    const size_t colon = line.find(':');
    memberships.push_back(
        {std::string(line.substr(0, colon)), std::string(line.substr(colon + 1))});
  }
  return memberships;
}

std::vector<MountedHierarchy> find_hierarchies(std::string_view controller) {
  const bool unified = is_mounted("", CGROUP2_SUPER_MAGIC);
  std::vector<MountedHierarchy> hierarchies;
  for (Membership& membership : read_memberships("self")) {
    const bool is_wanted =
        controller.empty() || sys::contains(sys::split(membership.controllers, ','), controller);
    std::string name = unified || !is_wanted ? "" : find_mount_name(membership.controllers);
    if (unified ? membership.controllers.empty() : !name.empty()) {
      hierarchies.push_back({std::move(name), std::move(membership)});
    }
  }
  return hierarchies;
}

std::optional<MountedHierarchy> find_memory_hierarchy() {
  const std::vector<MountedHierarchy> found = find_hierarchies("memory");
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::string directory_of(std::string_view name, std::string_view path) {
  std::string mount = mount_point(name);
  if (path == "/") {
    return mount;
  }
  if (std::string plain = sys::join_path(mount, path);
      !sys::path_within(path, "/..") && path_exists(plain)) {
    return plain;
  }
  // A host that is itself a container has only its own cgroup mounted.
  const std::string top = mounted_cgroup(mount);
  if (!sys::path_within(path, top)) {
    return mount;
  }
  std::string directory = sys::clean_path(sys::join_path(mount, path.substr(top.size())));
  return sys::path_within(directory, mount) ? directory : mount;
}

std::vector<std::string> reachable_controllers(const std::string& directory) {
  std::vector<std::string> controllers = read_words(mount_point(""), "cgroup.controllers");
  for (const std::string& ancestor : ancestors_of(directory)) {
    if (path_exists(ancestor) && !can_pass_controllers(ancestor)) {
      controllers = read_words(ancestor, "cgroup.subtree_control");
    }
  }
  return controllers;
}

void enable_controllers(const std::string& directory) {
  if (read_control(sys::parent_path(directory), "cgroup.subtree_control") ==
      read_control(mount_point(""), "cgroup.controllers")) {
    return;
  }
  for (const std::string& ancestor : ancestors_of(directory)) {
    sys::make_directories(ancestor, 0755);
    pass_controllers(ancestor);
  }
}

}  // namespace runwax::cgroup
