#include <linux/capability.h>

#include <algorithm>

#include "runwax/cgroup/files.hpp"
#include "runwax/cgroup/host.hpp"
#include "runwax/cgroup/places.hpp"
#include "runwax/spec/extensions.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::cgroup {
namespace {

constexpr size_t kLongestStem = 200;

// The anchor goes first. The freezer suits best: every process is in it, and systemd leaves it be.
std::vector<MountedHierarchy> hierarchies_anchor_first() {
  std::vector<MountedHierarchy> mounted = find_hierarchies();
  const auto freezer = std::find_if(mounted.begin(), mounted.end(), [](const auto& hierarchy) {
    return sys::contains(sys::split(hierarchy.caller.controllers, ','), "freezer");
  });
  if (freezer != mounted.end()) {
    std::iter_swap(mounted.begin(), freezer);
  }
  return mounted;
}

std::string caller_directory(const MountedHierarchy& hierarchy) {
  return directory_of(hierarchy.name, hierarchy.caller.path);
}

// ".." never leads out of `base`.
std::string beneath(const std::string& base, const std::string& path) {
  return sys::clean_path(base + sys::clean_path("/" + path));
}

std::string place_by_path(const MountedHierarchy& hierarchy, const std::string& path) {
  if (path.starts_with('/')) {
    return beneath(mount_point(hierarchy.name), path);
  }
  // On v2 the caller's cgroup holds a process, so it cannot give controllers to a child.
  const std::string caller = caller_directory(hierarchy);
  const bool beside = hierarchy.name.empty() && caller != kMountRoot;
  return beneath(beside ? sys::parent_path(caller) : caller, path);
}

// The id, unless a container of another state directory, or a control file, has that name.
std::string default_path(const MountedHierarchy& anchor, const std::string& id,
                         const std::string& token) {
  const bool may_name_a_file = id.find('.') != std::string::npos;
  const bool usable =
      id.size() <= kLongestStem && !may_name_a_file && !path_exists(place_by_path(anchor, id));
  return usable ? id : fmt::format("{}-{}", id.substr(0, kLongestStem), token);
}

bool is_writable(const std::string& path) {
  return ::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0;
}

bool may_enter(const MountedHierarchy& hierarchy, const std::string& directory) {
  std::string existing = directory;
  while (!path_exists(existing)) {
    existing = sys::parent_path(existing);
  }
  if (!is_writable(existing)) {
    return false;
  }
  if (!hierarchy.caller.controllers.empty()) {
    return true;
  }
  // v2 moves a process only for a caller who may write to the common ancestor.
  std::string common = caller_directory(hierarchy);
  while (!sys::path_within(existing, common)) {
    common = sys::parent_path(common);
  }
  return is_writable(common + "/cgroup.procs");
}

void place_in_cgroupfs(Places& places, const std::vector<MountedHierarchy>& mounted,
                       const std::string& given, const std::string& id) {
  const std::string path = given.empty() ? default_path(mounted.front(), id, places.token) : given;
  for (const MountedHierarchy& hierarchy : mounted) {
    std::string directory = place_by_path(hierarchy, path);
    if (!places.rootless || may_enter(hierarchy, directory)) {
      places.own.push_back({hierarchy.name, hierarchy.caller.controllers, std::move(directory)});
    } else {
      places.foreign.push_back(
          {hierarchy.name, hierarchy.caller.controllers, caller_directory(hierarchy)});
    }
  }
  if (places.own.empty() && !given.empty()) {
    sys::fail_with(EACCES,
                   "linux.cgroupsPath: unable to apply cgroup configuration (name a cgroup that is "
                   "delegated to this user, or none): make {}",
                   place_by_path(mounted.front(), path));
  }
}

void place_nowhere(Places& places, const std::vector<MountedHierarchy>& mounted,
                   const std::string& given) {
  if (!given.empty()) {
    sys::fail("linux.cgroupsPath: with --cgroup-manager disabled there is no cgroup; remove it");
  }
  for (const MountedHierarchy& hierarchy : mounted) {
    places.foreign.push_back(
        {hierarchy.name, hierarchy.caller.controllers, caller_directory(hierarchy)});
  }
}

void refuse_scope_properties(const spec::Config& config) {
  for (const auto& [key, value] : config.annotations) {
    if (spec::steers_systemd(key)) {
      sys::fail("annotations: {} is for a scope, which only --systemd-cgroup makes",
                sys::quoted(key));
    }
  }
}

// Root of a user namespace talks to the system's manager only if that runs in the same namespace.
bool uses_user_manager(bool rootless) {
  const auto booted = sys::try_stat(AT_FDCWD, "/run/systemd/system");
  if (!booted) {
    sys::fail("--systemd-cgroup: systemd does not run this host; use the cgroupfs manager");
  }
  return rootless && booted->st_uid != ::geteuid();
}

void place_in_unit(Places& places, const std::vector<MountedHierarchy>& mounted, const Unit& unit) {
  const bool unified = mounted.front().name.empty();
  if (unit.user && !unified) {
    sys::fail("--systemd-cgroup: a rootless container needs cgroup v2; use the cgroupfs manager");
  }
  const std::string manager = unified && !unit.user ? "/" : unit.manager_path();
  for (const MountedHierarchy& hierarchy : mounted) {
    places.own.push_back({hierarchy.name, hierarchy.caller.controllers,
                          beneath(directory_of(hierarchy.name, manager), unit.relative_path())});
  }
  places.unit = unit;
}

// systemd enables whatever its own cgroup has.
bool unit_gets(const Unit& unit, const std::string& directory, std::string_view controller) {
  const std::string manager = directory.substr(0, directory.size() - unit.relative_path().size());
  const std::string controllers = read_control(manager, "cgroup.controllers").value_or("");
  return sys::contains(sys::split(controllers, ' '), controller);
}

}  // namespace

Cgroup Cgroup::locate(const spec::Config& config, const Options& options) {
  Cgroup cgroup;
  cgroup.places_ = std::make_shared<Places>();
  Places& places = *cgroup.places_;
  places.rootless = options.rootless;
  places.token = sys::random_name();
  // A workload that owns its cgroup can change a user attribute, but not a trusted one.
  const bool trusted = sys::is_host_root() && sys::has_capability(CAP_SYS_ADMIN);
  places.mark_attribute = trusted ? "trusted.runwax" : "user.runwax";

  const std::vector<MountedHierarchy> mounted = hierarchies_anchor_first();
  if (!options.systemd) {
    refuse_scope_properties(config);
  }
  if (options.disabled) {
    place_nowhere(places, mounted, config.cgroups_path);
  } else if (mounted.empty()) {
    if (!options.rootless || options.systemd) {
      sys::fail("no cgroup hierarchy is mounted in {}", kMountRoot);
    }
  } else if (options.systemd) {
    place_in_unit(places, mounted,
                  Unit::from_path(config.cgroups_path, options.container_id,
                                  uses_user_manager(options.rootless)));
  } else {
    place_in_cgroupfs(places, mounted, config.cgroups_path, options.container_id);
  }
  if (config.intel_rdt) {
    places.rdt = RdtGroup::locate(*config.intel_rdt, options.container_id);
  }
  return cgroup;
}

bool Cgroup::can_limit(Controller controller) const {
  const Places& places = *places_;
  const std::string v2 = places.v2_directory();
  if (controller == Controller::kCpuAccounting) {
    return !v2.empty() || !places.v1_directory("cpuacct").empty();
  }
  const std::string_view name = controller == Controller::kMemory ? "memory" : "pids";
  if (!places.unified() || v2.empty()) {
    return !places.v1_directory(name).empty();
  }
  return places.unit ? unit_gets(*places.unit, v2, name)
                     : sys::contains(reachable_controllers(v2), name);
}

}  // namespace runwax::cgroup
