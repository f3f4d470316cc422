#include <sched.h>
#include <sys/mount.h>

#include <map>
#include <set>
#include <tuple>

#include "runwax/sys/error.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"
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

}  // namespace

void add_device_steps(launch::Steps& steps, const spec::Config& config) {
  warn_of_rival_devices(config.devices);
  constexpr char kAfterSlash = '/' + 1;
  // The paths that are spoken for.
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
  taken.insert("/dev/ptmx");  // always the link to the container's own devpts
  // A /dev that is bound from elsewhere is not ours to fill.
  const bool foreign_dev = taken.contains("/dev");
  const bool bind = config.has_namespace(CLONE_NEWUSER) || !sys::in_initial_user_namespace();
  for (size_t index = 0; index < config.devices.size(); ++index) {
    const spec::Device& device = config.devices[index];
    if (!(foreign_dev && sys::path_within(device.path, "/dev")) &&
        taken.insert(device.path).second) {
      steps.add(fmt::format("linux.devices[{}]", index), launch::MakeDevice{device, bind, true});
    }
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
