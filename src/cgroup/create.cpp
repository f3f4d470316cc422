#include <sched.h>
#include <sys/file.h>
#include <sys/xattr.h>

#include <algorithm>

#include "runwax/cgroup/files.hpp"
#include "runwax/cgroup/host.hpp"
#include "runwax/cgroup/places.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cgroup {
namespace {

[[noreturn]] void refuse_cgroup(const std::string& directory, std::string_view problem) {
  sys::fail("linux.cgroupsPath: container's cgroup {}: {}; give each container one of its own",
            problem, directory);
}

void refuse_if_used(const Hierarchy& hierarchy) {
  const std::string& directory = hierarchy.directory;
  const bool v2 = hierarchy.options.empty();
  if (directory == mount_point(hierarchy.name) ||
      (v2 ? read_field(directory, "cgroup.events", "populated") == 1
          : !list_processes(directory).empty())) {
    refuse_cgroup(directory, "is not empty");
  }
}

// A new cgroup inherits this from its parent, and would stop the process that enters it.
void refuse_if_frozen(const Hierarchy& hierarchy) {
  const std::string& directory = hierarchy.directory;
  if (hierarchy.options.empty()
          ? read_field(directory, "cgroup.events", "frozen") == 1
          : has_controller(hierarchy, "freezer") &&
                read_control(directory, "freezer.state").value_or("THAWED") != "THAWED") {
    sys::fail(
        "linux.cgroupsPath: container's cgroup unexpectedly frozen: {}; thaw it, or name another",
        directory);
  }
}

// False if it was there already.
bool make_cgroup(const std::string& directory) {
  return sys::with_context("linux.cgroupsPath",
                           [&] { return sys::make_directories(directory, 0755); });
}

bool try_lock_anchor(Places& places) {
  const std::string& anchor = places.own.front().directory;
  sys::Fd lock = sys::open_directory(AT_FDCWD, anchor);
  const int result = ::flock(lock.get(), LOCK_EX | LOCK_NB);
  if (result < 0 && errno == EWOULDBLOCK) {
    return false;
  }
  sys::check(result, "lock cgroup {}", anchor);
  places.creation_lock = std::move(lock);
  return true;
}

// Makes the cgroups, or takes over empty ones, and returns whether all of them are new. Until they
// are marked `destroy` leaves them alone, so a failure is undone here.
bool claim(Places& places) {
  std::vector<const Hierarchy*> made;
  try {
    for (const Hierarchy& hierarchy : places.own) {
      const bool is_new = make_cgroup(hierarchy.directory);
      if (is_new) {
        made.push_back(&hierarchy);
      }
      if (!places.creation_lock && !try_lock_anchor(places)) {
        made.clear();  // it is the other container's now
        refuse_cgroup(hierarchy.directory,
                      "is not empty, or another container is being created in it");
      }
      if (!is_new) {
        refuse_if_used(hierarchy);
      }
      refuse_if_frozen(hierarchy);
    }
    places.mark();
  } catch (const sys::Error&) {
    for (const Hierarchy* hierarchy : made) {
      ::rmdir(hierarchy->directory.c_str());
    }
    places.creation_lock.reset();
    throw;
  }
  return made.size() == places.own.size();
}

// A v1 cpuset starts with no CPU and no memory node, and admits no process until it has both.
std::string inherit_cpuset(const std::string& directory, std::string_view file) {
  const auto present = read_control(directory, file);
  if (!present || !present->empty()) {
    return present.value_or("");
  }
  std::string inherited = inherit_cpuset(sys::parent_path(directory), file);
  write_control(directory, file, inherited);
  return inherited;
}

void prepare_cpuset(const Places& places) {
  if (const std::string directory = places.v1_directory("cpuset"); !directory.empty()) {
    inherit_cpuset(directory, "cpuset.cpus");
    inherit_cpuset(directory, "cpuset.mems");
  }
}

std::vector<Setting> settings_of(const Places& places, const spec::Config& config) {
  const spec::Resources resources = places.ceilings.lower(config.resources);
  return places.unified() ? v2_settings(resources) : v1_settings(resources);
}

// Only the host's root can set device rules. Anyone else's container gets no device that its
// user could not open anyway.
void restrict_devices(const Places& places, const spec::Config& config, bool is_new) {
  if (places.rootless && !sys::is_host_root()) {
    return;
  }
  const DevicePolicy policy = DevicePolicy::from_rules(config.resources.devices);
  try {
    if (const std::string v1 = places.v1_directory("devices"); !v1.empty()) {
      write_device_rules(policy, v1);
    } else if (const std::string v2 = places.v2_directory(); !v2.empty()) {
      attach_device_filter(policy, sys::open_directory(AT_FDCWD, v2).get(), !is_new);
    } else if (!places.rootless) {
      sys::fail("this host has no devices controller");
    }
  } catch (const sys::Error& error) {
    if (sys::in_initial_user_namespace()) {
      throw sys::Error(fmt::format("linux.resources.devices: {}", error.what()), error.code());
    }
  }
}

std::optional<uid_t> host_uid(const spec::Config& config) {
  const uid_t inside = config.process ? config.process->user.uid : 0;
  return config.has_namespace(CLONE_NEWUSER) ? spec::outer_id(config.id_mappings.uids, inside)
                                             : inside;
}

// The OCI spec gives a v2 cgroup to a container that has it as the writable root of a namespace.
void delegate_to_workload(const Places& places, const spec::Config& config) {
  const bool writable = std::any_of(config.mounts.begin(), config.mounts.end(), [](const auto& m) {
    return m.destination == kMountRoot && m.type.starts_with("cgroup") && !m.is_read_only();
  });
  if (!writable || !places.unified() || places.ceilings.any() ||
      !config.makes_namespace(CLONE_NEWCGROUP)) {
    return;
  }
  const auto owner = host_uid(config);
  if (!owner || *owner == ::geteuid() || ::geteuid() != 0) {
    return;
  }
  const std::string files = ".\n" + read_control("/sys/kernel/cgroup", "delegate")
                                        .value_or(
                                            "cgroup.procs\ncgroup.threads\n"
                                            "cgroup.subtree_control");
  for (const std::string_view file : sys::split(files, '\n')) {
    const std::string path = sys::join_path(places.v2_directory(), file);
    if (::chown(path.c_str(), *owner, static_cast<gid_t>(-1)) < 0 && errno != ENOENT) {
      sys::fail_with(errno, "give {} to user {}", path, *owner);
    }
  }
}

Properties unit_properties(const Places& places, const spec::Config& config) {
  Properties properties = annotated_properties(config.annotations);
  if (places.ceilings.any()) {
    for (const Property& property : properties) {
      if (property.name.starts_with("Memory") || property.name.starts_with("Tasks")) {
        sys::fail("annotations.org.systemd.property.{}: could lift the plan's limits; remove it",
                  property.name);
      }
    }
  }
  Properties own = limit_properties(settings_of(places, config));
  if (!places.v1_directory("devices").empty()) {
    const auto devices = v1_device_properties(DevicePolicy::from_rules(config.resources.devices));
    own.insert(own.end(), devices.begin(), devices.end());
  }
  properties.insert(properties.begin(), own.begin(), own.end());
  return properties;
}

// systemd makes the cgroups that it manages, which on v1 are not all.
void start_unit(const Places& places, const Unit& unit, const spec::Config& config, pid_t pid) {
  unit.start(pid, unit_properties(places, config));
  if (places.unified() && !sys::contains(list_processes(places.v2_directory()), pid)) {
    sys::fail("systemd did not put the process in {}", places.v2_directory());
  }
  for (const Hierarchy& hierarchy : places.own) {
    make_cgroup(hierarchy.directory);
  }
  places.mark();
  prepare_cpuset(places);
  apply_settings(places, settings_of(places, config));
  restrict_devices(places, config, true);
  delegate_to_workload(places, config);
}

}  // namespace

JoinHandles Cgroup::create(const spec::Config& config) {
  Places& places = *places_;
  places.ceilings.remember(config.resources);
  const std::vector<Setting> settings = settings_of(places, config);
  JoinHandles handles;
  if (places.own.empty()) {
    apply_settings(places, settings);
  } else if (places.unit) {
    for (const Hierarchy& hierarchy : places.own) {
      refuse_if_used(hierarchy);
      refuse_if_frozen(hierarchy);
    }
    handles.needs_admission = true;
  } else {
    if (places.unified()) {
      enable_controllers(places.v2_directory());
    }
    const bool is_new = claim(places);
    prepare_cpuset(places);
    apply_settings(places, settings);
    restrict_devices(places, config, is_new);
    delegate_to_workload(places, config);
    for (const Hierarchy& hierarchy : places.own) {
      add_way_in(handles, hierarchy, hierarchy.directory);
    }
  }
  if (places.rdt && config.intel_rdt) {
    places.rdt->create(*config.intel_rdt);
    places.rdt->open_tasks(handles.tasks);
  }
  return handles;
}

void Cgroup::remove_unmarked() const {
  const std::vector<Hierarchy>& own = places_->own;
  const sys::Fd anchor =
      own.empty() ? sys::Fd()
                  : sys::try_open(AT_FDCWD, own.front().directory, O_RDONLY | O_DIRECTORY);
  // Another container may be claiming them, or have done so.
  if (!anchor || ::flock(anchor.get(), LOCK_EX | LOCK_NB) < 0 ||
      ::fgetxattr(anchor.get(), places_->mark_attribute.c_str(), nullptr, 0) >= 0 ||
      errno != ENODATA) {
    return;
  }
  for (auto hierarchy = own.rbegin(); hierarchy != own.rend(); ++hierarchy) {
    ::rmdir(hierarchy->directory.c_str());
  }
}

void Cgroup::admit(const spec::Config& config, pid_t pid) {
  const Places& places = *places_;
  if (places.unit && !places.marked()) {
    start_unit(places, *places.unit, config, pid);
    if (places.unified()) {
      return;
    }
  }
  for (const Hierarchy& hierarchy : places.own) {
    write_control(hierarchy.directory, "cgroup.procs", std::to_string(pid));
  }
}

void Cgroup::move_beneath(pid_t pid) const {
  for (const char* controller : {"memory", "pids", "cpuacct", "freezer"}) {
    if (!places_->v1_directory(controller).empty()) {
      sys::fail("the {} controller is on cgroup v1", controller);
    }
  }
  for (const Hierarchy& shared : places_->foreign) {
    const auto procs = sys::try_stat(AT_FDCWD, sys::join_path(shared.directory, "cgroup.procs"));
    if (procs && procs->st_uid == ::geteuid()) {
      sys::fail("the container has no cgroup of its own, and its user owns {}", shared.directory);
    }
  }
  if (const std::string own = places_->v2_directory(); !own.empty()) {
    const std::string child = sys::join_path(own, "workload");
    make_cgroup(child);
    write_control(child, "cgroup.procs", std::to_string(pid));
  }
}

}  // namespace runwax::cgroup
