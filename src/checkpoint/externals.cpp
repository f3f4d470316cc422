#include "externals.hpp"

#include <mntent.h>
#include <sched.h>
#include <sys/mount.h>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"

namespace runwax::checkpoint {
namespace {

using HostMounts = std::map<std::string, std::string>;

[[noreturn]] void refuse(std::string_view key, std::string_view what) {
  sys::fail("{}: a container with {} cannot be checkpointed or restored", key, what);
}

void require_restorable(const spec::Mount& mount) {
  const spec::MountOptions& options = mount.options;
  if (options.id_map != spec::IdMapDepth::kNone) {
    refuse(mount.key, "an id-mapped mount");
  }
  if (const std::vector<std::string> words = options.links.words(); !words.empty()) {
    refuse(mount.key, "the mount option " + words.front());
  }
  if (mount.is_bind() && !options.propagation.empty() &&
      (options.propagation.back() & MS_SHARED) != 0) {
    refuse(mount.key, "a mount that propagates to the host");
  }
}

std::vector<std::string> own_mount_points() {
  std::string table = sys::read_file(AT_FDCWD, "/proc/self/mounts");
  const sys::Stream stream = sys::open_text(table);
  std::string line(table.size() + 2, '\0');  // room for any
  std::vector<std::string> points;
  for (mntent entry{}; ::getmntent_r(stream.get(), &entry, line.data(),
                                     static_cast<int>(line.size())) != nullptr;) {
    points.emplace_back(entry.mnt_dir);
  }
  return points;
}

// CRIU would take a tmpfs among them for the container's own, and restore a copy of it.
void add_submounts(HostMounts& mounts, const std::vector<std::string>& points,
                   const std::string& source, const std::string& destination) {
  if (!sys::try_stat_target(source)) {
    return;  // a running container does not need it any more
  }
  const std::string real = sys::real_path(source);
  for (const std::string& point : points) {
    if (point != real && sys::path_within(point, real)) {
      mounts[sys::clean_path(destination + "/" + point.substr(real.size()))] = point;
    }
  }
}

}  // namespace

void require_restorable(const spec::Config& config) {
  if (!sys::is_host_root()) {
    sys::fail("checkpoint and restore need root, and do not work in a rootless engine");
  }
  if (!config.makes_namespace(CLONE_NEWNS)) {
    refuse("linux.namespaces", "no mount namespace of its own");
  }
  // CRIU reads the checkpoint as that namespace's root, from whom its files are private.
  if (config.has_namespace(CLONE_NEWUSER)) {
    refuse("linux.namespaces", "a user namespace");
  }
  for (const int flag : {CLONE_NEWCGROUP, CLONE_NEWTIME}) {
    if (const spec::Namespace* entry = config.find_namespace(flag);
        entry != nullptr && !entry->path.empty()) {
      refuse("linux.namespaces", fmt::format("a joined {} namespace", entry->kind.name));
    }
  }
  if (!config.net_devices.empty()) {
    refuse("linux.netDevices", "network devices of the host");
  }
  if (config.seccomp && !config.seccomp->listener_path.empty()) {
    refuse("linux.seccomp.listenerPath", "a seccomp listener");
  }
  for (const spec::Mount& mount : config.mounts) {
    require_restorable(mount);
  }
}

HostMounts host_mounts(const spec::Config& config, const cgroup::Cgroup& cgroup) {
  const std::vector<std::string> points = own_mount_points();
  HostMounts mounts;
  add_submounts(mounts, points, config.rootfs, "/");
  for (const spec::Mount& mount : config.mounts) {
    const std::string destination = sys::clean_path(mount.destination);
    if ((mount.options.flags & MS_REMOUNT) != 0) {
      continue;
    }
    std::erase_if(mounts,
                  [&](const auto& hidden) { return sys::path_within(hidden.first, destination); });
    if (mount.is_bind()) {
      mounts[destination] = mount.source;
      if ((mount.options.flags & MS_REC) != 0) {
        add_submounts(mounts, points, mount.source, destination);
      }
    } else if (mount.type == "cgroup" && !config.has_namespace(CLONE_NEWCGROUP)) {
      for (const cgroup::Hierarchy& hierarchy : cgroup.hierarchies()) {
        if (!hierarchy.name.empty()) {
          mounts[sys::join_path(destination, hierarchy.name)] = hierarchy.directory;
        }
      }
    }
  }
  mounts.try_emplace("/dev/null", "/dev/null");  // for the masked files
  return mounts;
}

std::string namespace_key(const spec::Namespace& entry) {
  if (entry.path.empty()) {
    return "";
  }
  if (entry.kind.flag == CLONE_NEWNET) {
    return "extRootNetNS";
  }
  return entry.kind.flag == CLONE_NEWPID ? "extRootPidNS" : "";
}

std::string stream_key(const std::string& name) {
  if (name.starts_with("null[")) {
    return "file" + name.substr(name.find('['));
  }
  return name.starts_with("file[") || name.starts_with("pipe:[") ? name : "";
}

}  // namespace runwax::checkpoint
