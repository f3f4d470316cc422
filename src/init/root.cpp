#include <mntent.h>
#include <sys/syscall.h>

#include "context.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::init {
namespace {

// pivot_root refuses a shared parent, and our bind of the rootfs must not appear on the host.
void unshare_mount_of(int place) {
  sys::Fd step = sys::duplicate(place);
  while (!sys::try_change_mount(step.get(), {.propagation = MS_SLAVE}, sys::Depth::kTop)) {
    const int code = errno;  // EINVAL: this is not yet the top of the mount
    sys::Fd above = sys::open_file(step.get(), "..", O_PATH | O_DIRECTORY);
    if (code != EINVAL || sys::same_mount_point(above.get(), step.get())) {
      sys::fail_with(code, "stop propagation from the mount of the rootfs");
    }
    step = std::move(above);
  }
}

void pivot_here(bool shares_mounts) {
  const sys::Fd old_root = sys::open_file(AT_FDCWD, "/", O_PATH | O_DIRECTORY);
  // With "." twice the old root ends up on top of the new, and needs no directory of its own.
  sys::check(::syscall(SYS_pivot_root, ".", "."), "pivot_root (on a ramdisk, pass --no-pivot)");
  sys::check(::fchdir(old_root.get()), "enter the old root");
  if (shares_mounts) {
    sys::check(::mount(nullptr, ".", nullptr, MS_SLAVE | MS_REC, nullptr), "isolate the old root");
  }
  sys::check(::umount2(".", MNT_DETACH), "detach the old root");
}

// The host's mounts stay in the namespace without a pivot, and an unmasked procfs or sysfs among
// them would let a nested user namespace mount an unmasked one of its own.
void hide_host_kernel_mounts(const Context& context) {
  const std::string rootfs = sys::absolute_path(".");
  std::string table = context.proc().read("self/mounts");
  const sys::Stream stream = sys::open_text(table);
  while (const mntent* entry = ::getmntent(stream.get())) {
    const std::string_view type = entry->mnt_type;
    if ((type != "proc" && type != "sysfs") || sys::path_within(entry->mnt_dir, rootfs)) {
      continue;
    }
    // EINVAL and ENOENT here: it went with an earlier one.
    if (::mount(nullptr, entry->mnt_dir, nullptr, MS_SLAVE | MS_REC, nullptr) == 0 &&
        ::umount2(entry->mnt_dir, MNT_DETACH) < 0) {
      sys::check(::mount("tmpfs", entry->mnt_dir, "tmpfs", 0, nullptr), "cover {}", entry->mnt_dir);
    }
  }
}

}  // namespace

void run(Context& context, const launch::OpenRoot& step) {
  if (step.propagation != 0) {
    sys::check(::mount(nullptr, "/", nullptr, step.propagation | MS_REC, nullptr),
               "set the propagation of /");
  }
  const sys::Fd place = sys::open_file(AT_FDCWD, step.path, O_PATH | O_DIRECTORY);
  if (step.identity) {
    const struct stat found = sys::stat_fd(place.get());
    if (step.identity != std::pair(found.st_dev, found.st_ino)) {
      sys::fail("{} was replaced while the container was set up", step.path);
    }
  }
  if (step.propagation == MS_SHARED) {
    unshare_mount_of(place.get());
  }
  sys::Fd mount = step.mount < 0 ? sys::clone_mount(place.get(), sys::Depth::kRecursive)
                                 : sys::duplicate(step.mount);
  sys::attach_mount(mount.get(), place.get());
  if (step.propagation == 0) {
    sys::change_mount(mount.get(), {.propagation = MS_SLAVE}, sys::Depth::kRecursive);
  }
  context.opened_root.emplace(std::move(mount));
}

void run(Context& context, const launch::AdoptRoot& step) {
  if (step.directory >= 0) {
    sys::check(::fchdir(step.directory), "enter the container's root");
    sys::check(::chroot("."), "chroot");
  }
  context.opened_root.emplace(sys::open_file(AT_FDCWD, "/", O_PATH | O_DIRECTORY));
}

void run(Context& context, const launch::EnterRoot& step) {
  sys::check(::fchdir(context.root().fd()), "enter the root");
  if (step.method == launch::RootMethod::kPivot) {
    pivot_here(step.shares_mounts);
  } else {
    if (step.method == launch::RootMethod::kMove) {
      hide_host_kernel_mounts(context);
      sys::check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "move the root");
    }
    sys::check(::chroot("."), "chroot");
  }
  sys::check(::chdir("/"), "enter /");
}

}  // namespace runwax::init
