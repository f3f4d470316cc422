#include <algorithm>

#include "runwax/cgroup/host.hpp"
#include "runwax/cgroup/places.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

// How a process gets into cgroups that exist.
namespace runwax::cgroup {
namespace {

// What `exec --cgroup` values, each "PATH" or "CONTROLLERS:PATH", ask of one hierarchy.
std::optional<std::string> chosen_child(const Hierarchy& hierarchy,
                                        const std::vector<std::string>& below) {
  std::optional<std::string> chosen;
  for (const std::string_view value : below) {
    const size_t colon = value.find(':');
    const auto names = sys::split(value.substr(0, colon), ',');
    if (colon == std::string_view::npos || std::any_of(names.begin(), names.end(), [&](auto name) {
          return has_controller(hierarchy, name);
        })) {
      chosen = sys::clean_path(sys::join_path(hierarchy.directory, value.substr(colon + 1)));
      if (!sys::path_within(*chosen, hierarchy.directory)) {
        sys::fail("--cgroup {} is not a sub cgroup path: it leads out of the container's", value);
      }
      sys::check(::access((*chosen + "/cgroup.procs").c_str(), F_OK),
                 "--cgroup {}: adding pid to {}/cgroup.procs", value, *chosen);
    }
  }
  return chosen;
}

void check_chosen_controllers(const Places& places, const std::vector<std::string>& below) {
  for (const std::string_view value : below) {
    const size_t colon = value.find(':');
    if (colon == std::string_view::npos && below.size() > 1) {
      sys::fail("invalid --cgroup argument: {} (missing <controller>: prefix)", value);
    }
    if (colon == std::string_view::npos && places.own.empty()) {
      sys::fail("--cgroup {}: the container has no cgroup", value);
    }
    if (colon == 0) {
      sys::fail("invalid --cgroup argument: {} (empty <controller>: prefix)", value);
    }
    for (const auto name : sys::split(value.substr(0, colon == value.npos ? 0 : colon), ',')) {
      if (places.v1_directory(name).empty()) {
        sys::fail("--cgroup {}: unknown controller {}", value, name);
      }
    }
  }
}

// Never outside the container's own cgroup, which holds its limits.
std::string present_directory(const Hierarchy& hierarchy, const std::vector<Membership>& first) {
  for (const Membership& membership : first) {
    if (membership.controllers == hierarchy.options &&
        mount_point(hierarchy.name) + membership.path != hierarchy.directory) {
      std::string directory = directory_of(hierarchy.name, membership.path);
      if (sys::path_within(directory, hierarchy.directory)) {
        return directory;
      }
    }
  }
  return hierarchy.directory;
}

// A login session lies outside the tree of its user's manager, and the kernel lets no child be born
// across that border. So the caller first has itself moved into a scope of its own.
void enter_user_manager(const Places& places, const Unit& unit) {
  const std::string directory = places.v2_directory();
  const std::string manager =
      sys::clean_path(directory.substr(0, directory.size() - unit.relative_path().size()));
  for (const Membership& own : read_memberships("self")) {
    if (own.controllers.empty() && !sys::path_within(directory_of("", own.path), manager)) {
      Unit::from_path(fmt::format(":runwax-exec:{}-{}", places.token, ::getpid()), "", true)
          .start(::getpid(), {});
    }
  }
}

}  // namespace

void add_way_in(JoinHandles& handles, const Hierarchy& hierarchy, const std::string& directory) {
  if (hierarchy.options.empty()) {
    handles.unified = sys::open_directory(AT_FDCWD, directory);
  } else {
    handles.tasks.push_back(sys::open_file(AT_FDCWD, directory + "/tasks", O_WRONLY));
  }
}

JoinHandles Cgroup::handles_beside(pid_t first, const std::vector<std::string>& below) const {
  const Places& places = *places_;
  check_chosen_controllers(places, below);
  if (places.unit && places.unit->user) {
    enter_user_manager(places, *places.unit);
  }
  const std::vector<Membership> memberships = read_memberships(std::to_string(first));
  JoinHandles handles;
  for (const Hierarchy& hierarchy : places.own) {
    const auto chosen = chosen_child(hierarchy, below);
    add_way_in(handles, hierarchy, chosen ? *chosen : present_directory(hierarchy, memberships));
  }
  if (places.rdt) {
    places.rdt->open_tasks(handles.tasks);
  }
  return handles;
}

}  // namespace runwax::cgroup
