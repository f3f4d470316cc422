#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/sysmacros.h>

#include "context.hpp"
#include "mount_failure.hpp"
#include "runwax/init/init.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/selinux.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::init {
namespace {

// The files that lxcfs and its like replace. A mount anywhere else in /proc could redirect a write
// that was meant for the kernel (CVE-2019-16884).
constexpr auto kReplaceableProcFiles = std::to_array<std::string_view>(
    {"/proc/cpuinfo", "/proc/diskstats", "/proc/loadavg", "/proc/meminfo", "/proc/net/dev",
     "/proc/slabinfo", "/proc/stat", "/proc/swaps", "/proc/sys/crypto/fips_enabled",
     "/proc/sys/kernel/ns_last_pid", "/proc/uptime"});

bool is_procfs(int fd) {
  return sys::filesystem_type(fd) == PROC_SUPER_MAGIC;
}

void require_coverable(const Context& context, int target, const std::string& destination,
                       bool mounts_procfs) {
  const std::string clean = sys::clean_path(destination);
  const bool allowed_in_proc =
      (clean == "/proc" && mounts_procfs) || sys::contains(kReplaceableProcFiles, clean);
  if (!allowed_in_proc && (sys::path_within(clean, "/proc") || is_procfs(target))) {
    sys::fail("it cannot be mounted because it is inside /proc");
  }
  if (sys::same_mount_point(target, context.root().fd())) {
    sys::fail("it would cover the container's root; set root.path instead");
  }
}

// A directory that we have just made is neither in a procfs nor the root, and covers nothing.
sys::Fd try_make_destination(Context& context, const std::string& destination) {
  const std::string name(sys::base_name(destination));
  const int parent = context.try_parent_of(destination);
  return parent >= 0 && ::mkdirat(parent, name.c_str(), 0755) == 0
             ? sys::try_open(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW)
             : sys::Fd();
}

sys::Fd open_destination(Context& context, const std::string& destination, bool is_directory,
                         bool mounts_procfs) {
  const std::string clean = sys::clean_path(destination);
  // Those at the top are mostly in the image.
  if (is_directory && !sys::path_within(clean, "/proc") && sys::parent_path(clean) != "/") {
    if (sys::Fd made = try_make_destination(context, destination)) {
      return made;
    }
  }
  context.last_parent = {};
  const sys::Root& root = context.root();
  sys::Fd target =
      is_directory ? root.ensure_directory(destination) : root.ensure_file(destination);
  require_coverable(context, target.get(), destination, mounts_procfs);
  return target;
}

// Masks and read-only paths assume that these are where they seem to be (CVE-2023-27561).
void require_no_symlink(const Context& context, const std::string& destination) {
  const sys::Fd found = sys::try_open_resolved(context.root().fd(), destination, O_PATH,
                                               RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
  if (!found && errno == ELOOP) {
    sys::fail("must be mounted on ordinary directory, but the rootfs has a symlink there");
  }
}

// mount(2) is the one call that takes every filesystem's options as users write them, and "." is
// the one path that can mean nothing but our descriptor.
bool try_mount_on(int target, const std::string& source, const char* type, unsigned long flags,
                  const std::string& data) {
  // The kernel reads one page of them, and drops the rest in silence.
  if (const long most = ::sysconf(_SC_PAGESIZE) - 1; std::ssize(data) > most) {
    sys::fail("its options are longer than the kernel's limit of {} bytes", most);
  }
  sys::check(::fchdir(target), "enter the destination");
  return ::mount(source.c_str(), ".", type, flags, data.empty() ? nullptr : data.c_str()) == 0;
}

std::string with_tmpfs_mode(const std::string& data, const sys::Fd& covered) {
  if (!covered) {
    return data;
  }
  // A later mode= among the options wins.
  return fmt::format("mode={:o}{}{}", sys::stat_fd(covered.get()).st_mode & ALLPERMS,
                     data.empty() ? "" : ",", data);
}

sys::Fd source_from_runtime(const Context& context, int mount_index) {
  sys::send_message(context.channel, launch::Signal::kWantSource, mount_index);
  return std::move(context.await(launch::Signal::kSource).fds.at(0));
}

sys::Fd clone_source(const Context& context, const launch::BindMount& step) {
  if (step.id_mapped) {
    return source_from_runtime(context, step.mount_index);
  }
  sys::Fd source =
      sys::try_open(AT_FDCWD, step.source, O_PATH | (step.binds_link ? O_NOFOLLOW : 0));
  if (!source && errno == EACCES && step.mount_index >= 0) {
    source = source_from_runtime(context, step.mount_index);
  }
  return sys::clone_mount(sys::check(source.get(), "open source {}", step.source), step.depth);
}

void set_bind_flags(int mount, const launch::BindMount& step) {
  sys::MountChange exact = step.named;
  exact.clear |= step.implied_clear;
  if ((exact.set | exact.clear) != 0 && !sys::try_change_mount(mount, exact, sys::Depth::kTop)) {
    // The one flag that the kernel never locks.
    exact.clear = step.named.clear | (step.implied_clear & MOUNT_ATTR_NOSYMFOLLOW);
    sys::change_mount(mount, exact, sys::Depth::kTop);
  }
}

void attach_at(Context& context, int mount, const std::string& destination) {
  const bool is_directory = S_ISDIR(sys::stat_fd(mount).st_mode);
  const sys::Fd target = open_destination(context, destination, is_directory, is_procfs(mount));
  // The kernel says EINVAL. Docker adds its advice only to these words.
  if (!is_directory && S_ISDIR(sys::stat_fd(target.get()).st_mode)) {
    sys::fail_with(ENOTDIR, "put a file on a directory");
  }
  sys::attach_mount(mount, target.get());
}

// False if the destination is no symlink.
bool attach_on_link(Context& context, int mount, const std::string& destination) {
  const sys::Fd link = context.root().try_open(destination, O_PATH | O_NOFOLLOW);
  if (!link || !S_ISLNK(sys::stat_fd(link.get()).st_mode)) {
    return false;
  }
  require_coverable(context, link.get(), destination, false);
  if (S_ISDIR(sys::stat_fd(mount).st_mode)) {
    sys::fail_with(ENOTDIR, "put a directory on a symlink");
  }
  context.last_parent = {};
  sys::attach_mount(mount, link.get());
  return true;
}

// The host's, and checked, because the image's may be a link to anything (CVE-2025-31133).
int null_device(Context& context) {
  if (!context.null_device) {
    context.null_device = sys::open_file(AT_FDCWD, "/dev/null", O_PATH);
    const struct stat status = sys::stat_fd(context.null_device.get());
    if (!S_ISCHR(status.st_mode) || status.st_rdev != makedev(1, 3)) {
      sys::fail("/dev/null is not the null device");
    }
  }
  return context.null_device.get();
}

}  // namespace

sys::Fd bind_onto(int source, int target) {
  sys::Fd mount = sys::clone_mount(source, sys::Depth::kTop);
  sys::attach_mount(mount.get(), target);
  return mount;
}

void run(Context& context, const launch::MountFilesystem& step) {
  if (step.type == "proc" || step.type == "sysfs") {
    require_no_symlink(context, step.destination);
  }
  const sys::Fd covered =
      step.keeps_mode ? context.root().open_if_present(step.destination, O_PATH) : sys::Fd();
  const sys::Fd target = open_destination(context, step.destination, true, step.type == "proc");
  // Opened before it is covered.
  const sys::Fd original = step.copy_up ? sys::open_directory(target.get(), ".") : sys::Fd();
  if (!try_mount_on(target.get(), step.source, step.type.c_str(), step.flags,
                    with_tmpfs_mode(step.data, covered))) {
    if (step.fallback_source.empty() || (errno != EPERM && errno != EBUSY)) {
      const int code = errno;
      fail_to_mount(code, fmt::format("mount {} of type {}", step.source, step.type), step.type,
                    step.data);
    }
    const sys::Fd source = sys::open_file(AT_FDCWD, step.fallback_source, O_PATH);
    const sys::Fd mount = sys::clone_mount(source.get(), sys::Depth::kRecursive);
    sys::change_mount(mount.get(), {.set = sys::mount_attributes(step.flags)},
                      sys::Depth::kRecursive);
    sys::attach_mount(mount.get(), target.get());
  }
  if (!step.root_label.empty()) {
    sys::check(::fchdir(context.root().open(step.destination, O_PATH).get()), "enter the mount");
    sys::set_label(".", step.root_label);
  }
  if (step.copy_up) {
    copy_directory(original.get(), context.root().open(step.destination, O_PATH).get());
  }
}

void run(Context& context, const launch::BindMount& step) {
  const sys::Fd mount = clone_source(context, step);
  set_bind_flags(mount.get(), step);
  if (!step.covers_link || !attach_on_link(context, mount.get(), step.destination)) {
    attach_at(context, mount.get(), step.destination);
  }
  for (const auto& [change, depth] : step.changes) {
    sys::change_mount(mount.get(), change, depth);
  }
}

void run(Context& context, const launch::AttachMount& step) {
  if (!step.covers_link || !attach_on_link(context, step.mount, step.destination)) {
    attach_at(context, step.mount, step.destination);
  }
}

void run(Context& context, const launch::ChangeMount& step) {
  sys::change_mount(context.root().open(step.destination, O_PATH).get(), step.change, step.depth);
}

void run(Context& context, const launch::Remount& step) {
  const sys::Fd target = context.root().open(step.destination, O_PATH | O_DIRECTORY);
  if (!try_mount_on(target.get(), "", nullptr, step.flags | MS_REMOUNT, step.data)) {
    fail_to_mount(errno, "remount", "", step.data);
  }
}

void run(Context& context, const launch::MakeDirectory& step) {
  static_cast<void>(context.root().ensure_directory(step.path));
}

void run(Context& context, const launch::MakeReadOnly& step) {
  const sys::Fd target = context.root().open_if_present(step.path, O_PATH);
  if (!target) {
    return;
  }
  // A mount on top of the root would never be reached.
  const bool is_root = sys::same_mount_point(target.get(), context.root().fd());
  const sys::Fd mount =
      is_root ? sys::Fd() : sys::clone_mount(target.get(), sys::Depth::kRecursive);
  sys::change_mount(is_root ? target.get() : mount.get(), {.set = MOUNT_ATTR_RDONLY},
                    sys::Depth::kTop);
  if (!is_root) {
    sys::attach_mount(mount.get(), target.get());
  }
}

void run(Context& context, const launch::MaskPath& step) {
  const sys::Fd target = context.root().open_if_present(step.path, O_PATH);
  if (!target) {
    return;
  }
  if (!S_ISDIR(sys::stat_fd(target.get()).st_mode)) {
    bind_onto(null_device(context), target.get());
  } else if (context.empty_mount) {
    bind_onto(context.empty_mount.get(), target.get());
  } else {
    // One tmpfs serves every directory: a superblock costs more than a bind.
    sys::Fd mount = sys::make_filesystem("tmpfs", step.tmpfs_options, MOUNT_ATTR_RDONLY);
    sys::attach_mount(mount.get(), target.get());
    context.empty_mount = std::move(mount);
  }
}

}  // namespace runwax::init
