#include <sys/mount.h>

#include <algorithm>
#include <array>

#include "runwax/plan/config_rules.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::plan {
namespace {

struct KernelFilesystem {
  std::string_view destination;
  std::string_view type;
  std::string_view options;
  std::string_view kept;      // the engine's options of these names are added
  std::string_view replaced;  // and these give way to ours
  bool always = false;        // otherwise only if the engine asks
};

// Parents first. /dev does not count against `disk`, so it has room for little but its nodes.
constexpr std::array<KernelFilesystem, 6> kKernelFilesystems{{
    {"/proc", "proc", "nosuid nodev noexec", "hidepid subset", "", true},
    {"/dev", "tmpfs", "nosuid noexec mode=755 size=64k nr_inodes=2048", "", "mode size nr_inodes",
     true},
    {"/dev/pts", "devpts", "nosuid noexec newinstance ptmxmode=0666 mode=0620", "gid max",
     "newinstance ptmxmode mode", true},
    {"/dev/mqueue", "mqueue", "nosuid nodev noexec"},
    {"/sys", "sysfs", "nosuid nodev noexec ro"},
    {"/sys/fs/cgroup", "cgroup", "nosuid nodev noexec ro"},
}};

// With an identity map, uid 0 keeps what the host grants by uid. Only these stand in its way.
constexpr std::string_view kAlwaysReadOnly =
    "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger";
constexpr std::string_view kAlwaysMasked =
    "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats "
    "/proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats /sys/dev/block "
    "/sys/devices/virtual/powercap /sys/firmware /sys/fs/selinux";

spec::Mount fresh_mount(const KernelFilesystem& filesystem) {
  return {.destination = std::string(filesystem.destination),
          .type = std::string(filesystem.type),
          .source = std::string(filesystem.type),
          .options = spec::parse_mount_options(sys::words(filesystem.options)),
          .key = std::string(filesystem.destination)};
}

// Rootless engines bind the host's own where they expect a fresh one to fail. In our new
// namespaces it does not.
bool stands_for(const spec::Mount& asked, const KernelFilesystem& filesystem) {
  if (asked.destination != filesystem.destination) {
    return false;
  }
  if (asked.is_bind()) {
    return !filesystem.always && asked.source == filesystem.destination;
  }
  return asked.type == filesystem.type || (asked.type == "cgroup2" && filesystem.type == "cgroup");
}

void add_missing_paths(std::vector<std::string>& paths, std::string_view standard) {
  for (const std::string& path : sys::words(standard)) {
    if (!sys::contains(paths, path)) {
      paths.push_back(path);
    }
  }
}

}  // namespace

bool KernelMounts::take(const spec::Mount& asked) {
  const auto* filesystem =
      std::find_if(kKernelFilesystems.begin(), kKernelFilesystems.end(),
                   [&](const KernelFilesystem& one) { return stands_for(asked, one); });
  if (filesystem == kKernelFilesystems.end()) {
    return false;
  }
  spec::Mount mount = fresh_mount(*filesystem);
  mount.key = asked.key;
  mount.options.flags |= asked.options.flags & MS_RDONLY;
  for (const std::string& option : asked.options.data) {
    const std::string name = option.substr(0, option.find('='));
    if (sys::contains(sys::words(filesystem->kept), name) &&
        option.find(',') == std::string::npos) {
      mount.options.data.push_back(option);
    } else if (!sys::contains(sys::words(filesystem->replaced), name)) {
      throw refuse_mount(code::kMountDenied, asked,
                         fmt::format("has the option {}", sys::quoted(name)),
                         "leave that option out");
    }
  }
  taken_.push_back(std::move(mount));
  return true;
}

void KernelMounts::install(spec::Config& config) const {
  config.mounts.clear();
  for (const KernelFilesystem& filesystem : kKernelFilesystems) {
    const auto asked = std::find_if(taken_.rbegin(), taken_.rend(), [&](const spec::Mount& mount) {
      return mount.destination == filesystem.destination;
    });
    if (asked != taken_.rend()) {
      config.mounts.push_back(*asked);
    } else if (filesystem.always) {
      config.mounts.push_back(fresh_mount(filesystem));
    }
  }
  add_missing_paths(config.read_only_paths, kAlwaysReadOnly);
  add_missing_paths(config.masked_paths, kAlwaysMasked);
}

}  // namespace runwax::plan
