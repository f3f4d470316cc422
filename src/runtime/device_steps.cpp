#include <sched.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>

#include <map>
#include <set>
#include <tuple>

#include "runwax/runtime/id_maps.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/selinux.hpp"
#include "steps.hpp"

namespace runwax::runtime {
namespace {

void add_device_links(launch::Steps& steps) {
  steps.add("", launch::MakeSymlink{"/dev/ptmx", "pts/ptmx", true});
  steps.add("", launch::MakeSymlink{"/dev/fd", "/proc/self/fd"});
  steps.add("", launch::MakeSymlink{"/dev/stdin", "/proc/self/fd/0"});
  steps.add("", launch::MakeSymlink{"/dev/stdout", "/proc/self/fd/1"});
  steps.add("", launch::MakeSymlink{"/dev/stderr", "/proc/self/fd/2"});
  if (::access("/proc/kcore", F_OK) == 0) {
    steps.add("", launch::MakeSymlink{"/dev/core", "/proc/kcore"});
  }
}

// No error, since engines list the host's devices for a privileged container, and then the user's.
void warn_of_rival_devices(const std::vector<spec::Device>& devices) {
  std::map<std::string_view, const spec::Device*> first_at;
  for (size_t index = 0; const spec::Device& device : devices) {
    const spec::Device& first = *first_at.try_emplace(device.path, &device).first->second;
    if (std::tie(first.type, first.major, first.minor) !=
        std::tie(device.type, device.major, device.minor)) {
      sys::log_warning(
          fmt::format("linux.devices[{}]: is not made, since an earlier entry has the path {}",
                      index, device.path));
    }
    ++index;
  }
}

// Devices that the host's root makes for a user namespace. Unlike the host's own files, they can
// have the mode and the owner that the config asks for.
class OutsideDevices {
 public:
  explicit OutsideDevices(const spec::Config& config)
      : mount_(sys::make_filesystem("tmpfs", sys::with_label({{"mode", "755"}}, config.mount_label),
                                    MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC)),
        ids_(config.id_mappings) {
    if (ids_.empty()) {
      const std::string& joined = config.find_namespace(CLONE_NEWUSER)->path;
      ids_ = read_id_maps_of(sys::open_file(AT_FDCWD, joined, O_RDONLY).get());
    }
  }

  // False if the caller may not make it.
  bool add(const spec::Device& device) {
    const std::string name = std::to_string(paths_.size());
    if (::mknodat(mount_.get(), name.c_str(), device.type == 'b' ? S_IFBLK : S_IFCHR,
                  makedev(device.major, device.minor)) < 0) {
      if (errno != EPERM) {
        sys::fail_with(errno, "make {}", device.path);
      }
      return false;
    }
    // An owner that is not mapped stays the host's root, which the container sees as nobody.
    sys::check(
        ::fchownat(mount_.get(), name.c_str(), spec::outer_id(ids_.uids, device.uid).value_or(0),
                   spec::outer_id(ids_.gids, device.gid).value_or(0), 0),
        "set the owner of {}", device.path);
    sys::check(::fchmodat(mount_.get(), name.c_str(), device.mode & ALLPERMS, 0),
               "set the mode of {}", device.path);
    paths_.push_back(device.path);
    return true;
  }

  void add_step(launch::Launch& launch) {
    launch.steps.add("linux.devices",
                     launch::BindDevices{launch.keep(std::move(mount_)), std::move(paths_)});
  }

 private:
  sys::Fd mount_;
  spec::IdMappings ids_;
  std::vector<std::string> paths_;
};

// The paths at which a bind mount of the config will show.
std::set<std::string> bound_paths(const spec::Config& config) {
  constexpr char kAfterSlash = '/' + 1;
  std::set<std::string> taken;
  for (const spec::Mount& mount : config.mounts) {
    const std::string destination = sys::clean_path(mount.destination);
    if ((mount.options.flags & MS_REMOUNT) != 0) {
      continue;
    }
    // It hides the earlier mounts at and beneath its place.
    taken.erase(destination);
    taken.erase(taken.lower_bound(destination + "/"), taken.lower_bound(destination + kAfterSlash));
    if (mount.is_bind()) {
      taken.insert(destination);
    }
  }
  return taken;
}

}  // namespace

void add_device_steps(launch::Launch& launch, const spec::Config& config, bool supervised) {
  launch::Steps& steps = launch.steps;
  warn_of_rival_devices(config.devices);
  std::set<std::string> taken = bound_paths(config);
  taken.insert("/dev/ptmx");  // always the link to the container's own devpts
  // A /dev that is bound from elsewhere is not ours to fill.
  const bool foreign_dev = taken.contains("/dev");
  const bool bind = config.has_namespace(CLONE_NEWUSER) || !sys::in_initial_user_namespace();
  std::optional<OutsideDevices> outside;
  // A plan allows a device of the host, with the host's mode and owner.
  if (!config.devices.empty() && config.has_namespace(CLONE_NEWUSER) && !supervised &&
      sys::is_host_root()) {
    sys::with_context("linux.devices", [&] { outside.emplace(config); });
  }
  for (size_t index = 0; index < config.devices.size(); ++index) {
    const spec::Device& device = config.devices[index];
    if ((foreign_dev && sys::path_within(device.path, "/dev")) ||
        !taken.insert(device.path).second) {
      continue;
    }
    if (!outside || device.type == 'p' || !outside->add(device)) {
      steps.add(fmt::format("linux.devices[{}]", index), launch::MakeDevice{device, bind, true});
    }
  }
  if (outside) {
    outside->add_step(launch);
  }
  if (foreign_dev) {
    return;
  }
  for (const spec::StandardDevice& device : spec::kStandardDevices) {
    if (device.is_node && !taken.contains(device.path)) {
      steps.add(device.path,
                launch::MakeDevice{{device.path, 'c', device.major, device.minor}, bind});
    }
  }
  add_device_links(steps);
}

}  // namespace runwax::runtime
