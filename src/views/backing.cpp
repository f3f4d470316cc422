#include "runwax/views/backing.hpp"

#include <linux/fs.h>
#include <linux/loop.h>
#include <sys/file.h>
#include <sys/ioctl.h>

#include <array>
#include <cstdio>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/selinux.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/views/tree.hpp"
#include "runwax/views/work.hpp"

namespace runwax::views {
namespace {

constexpr const char* kScratchDirectory = "scratch";
constexpr const char* kLoopControl = "/dev/loop-control";
constexpr uint64_t kBlockBytes = 4096;
constexpr uint64_t kRoomBesideImage = uint64_t{1} << 20;  // for the receipts and small edits

// Not by PATH, which is the engine's.
const char* find_mkfs() {
  for (const char* path : {"/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4"}) {
    if (::access(path, X_OK) == 0) {
      return path;
    }
  }
  return nullptr;
}

struct LoopDevice {
  std::string path;
  sys::Fd hold;
};

LoopDevice attach_loop_device(int image) {
  constexpr int kMostAttempts = 64;
  const sys::Fd control = sys::open_file(AT_FDCWD, kLoopControl, O_RDWR);
  loop_config config{.fd = static_cast<uint32_t>(image), .block_size = kBlockBytes};
  // Without direct I/O, each page would be cached twice.
  config.info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO;
  for (int attempt = 1;; ++attempt) {
    const std::string path = fmt::format(
        "/dev/loop{}", sys::check(::ioctl(control.get(), LOOP_CTL_GET_FREE), "find a loop device"));
    sys::Fd device = sys::open_file(AT_FDCWD, path, O_RDWR);
    if (::ioctl(device.get(), LOOP_CONFIGURE, &config) == 0) {
      return {path, std::move(device)};
    }
    if (errno != EBUSY || attempt == kMostAttempts) {  // EBUSY: someone else was quicker
      sys::fail_with(errno, "set up {}", path);
    }
  }
}

// In a sparse image, a write that finds the host's disk full is lost long after it has succeeded,
// and ext4 is damaged.
void reserve_image(int image, uint64_t size) {
  if (sys::retry([&] { return ::fallocate(image, 0, 0, static_cast<off_t>(size)); }) == 0 ||
      errno == EOPNOTSUPP) {
    return;
  }
  if (errno != ENOSPC && errno != EDQUOT) {
    sys::fail_with(errno, "reserve an image of {} bytes for the disk limit", size);
  }
  throw Refusal(
      code::kTooLarge,
      fmt::format("the data directory's disk has no room to reserve {} for the disk limit",
                  describe_size(size)),
      "lower that limit, or free some space");
}

// Or btrfs would need new room for each block that is written again. Others have no such flag.
void forbid_copy_on_write(int image) {
  if (int flags = 0; ::ioctl(image, FS_IOC_GETFLAGS, &flags) == 0) {
    flags |= FS_NOCOW_FL;
    ::ioctl(image, FS_IOC_SETFLAGS, &flags);
  }
}

// No journal, since nothing outlives the run.
void format_device(const std::string& path) {
  const sys::CommandResult result =
      sys::run_command({.path = find_mkfs(),
                        .arguments = {"mkfs.ext4", "-qF", "-b", std::to_string(kBlockBytes), "-i",
                                      "8192", "-m", "0", "-O", "^has_journal,^resize_inode", "-E",
                                      "lazy_itable_init=1,nodiscard", path},
                        .environment = std::vector<std::string>{},
                        .timeout = std::chrono::minutes(2)});
  if (!result.success()) {
    sys::fail("make a filesystem for the disk limit: mkfs.ext4 {}", result.describe_failure());
  }
}

uint64_t bytes_beneath(int directory, size_t depth) {
  uint64_t bytes = 0;
  for (const std::string& name : sys::list_directory(directory)) {
    struct stat status{};
    if (::fstatat(directory, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
      continue;
    }
    const bool is_directory = S_ISDIR(status.st_mode);
    const uint64_t names = is_directory ? 1 : std::max<uint64_t>(status.st_nlink, 1);
    bytes += static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE / names;
    const sys::Fd child = is_directory && depth < kMaxDepth
                              ? try_open_beneath(directory, name, O_RDONLY | O_DIRECTORY)
                              : sys::Fd();
    bytes += child ? bytes_beneath(child.get(), depth + 1) : 0;
  }
  return bytes;
}

// Empty if it was no directory, and is gone.
sys::Fd unlink_or_open(int directory, const std::string& name) {
  if (::unlinkat(directory, name.c_str(), 0) == 0 || errno == ENOENT) {
    return {};
  }
  const sys::Fd handle = sys::open_file(directory, name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
  ::chmod(sys::fd_path(handle.get()).c_str(), S_IRWXU);
  return sys::open_directory(handle.get(), ".");
}

// What lies too deep for one descriptor a level is moved up to `top`, for another round.
void empty_directory(int directory, int top, size_t depth) {
  constexpr size_t kMostOpenLevels = 64;
  for (const std::string& name : sys::list_directory(directory)) {
    const sys::Fd child = unlink_or_open(directory, name);
    if (child && depth == kMostOpenLevels) {
      sys::check(::renameat(directory, name.c_str(), top, sys::random_name().c_str()),
                 "move a tree");
    } else if (child) {
      empty_directory(child.get(), top, depth + 1);
      sys::check(::unlinkat(directory, name.c_str(), AT_REMOVEDIR), "remove a directory");
    }
  }
}

}  // namespace

bool can_make_image() {
  return sys::in_initial_user_namespace() && ::geteuid() == 0 && find_mkfs() != nullptr &&
         sys::try_open(AT_FDCWD, kLoopControl, O_RDWR);
}

sys::Fd make_image_filesystem(const site::PrivateDirectory& data, uint64_t size,
                              const std::string& label) {
  const site::PrivateDirectory scratch = data.subdirectory(kScratchDirectory);
  const sys::Fd image =
      sys::with_context(scratch.path(), [&] { return sys::make_nameless_file(scratch.fd()); });
  size = size / kBlockBytes * kBlockBytes;
  forbid_copy_on_write(image.get());
  reserve_image(image.get(), size + kRoomBesideImage);
  sys::check(::ftruncate(image.get(), static_cast<off_t>(size)),
             "make an image of {} bytes for the disk limit", size);
  const LoopDevice device = attach_loop_device(image.get());
  format_device(device.path);
  reserve_image(image.get(), size);  // what mkfs has zeroed is a hole again
  const auto options =
      sys::with_label({{"source", device.path}, {"noinit_itable", ""}, {"nobarrier", ""}}, label);
  return sys::make_filesystem("ext4", options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
}

ScratchDirectory::ScratchDirectory(const site::PrivateDirectory& data, const std::string& name)
    : data_(data) {
  // Locked, so that a sweep never meets a directory whose maker has yet to lock it.
  const site::PrivateDirectory scratch = data.locked_subdirectory(kScratchDirectory);
  directory_ = sys::duplicate(scratch.subdirectory(name).fd());
  sys::check(::flock(fd(), LOCK_EX), "lock a scratch directory");
}

ScratchDirectory::~ScratchDirectory() {
  directory_.reset();
  try {
    sweep_scratch_directories(data_);
  } catch (const std::exception& error) {
    sys::log_warning(error.what());
  }
}

void ScratchDirectory::remove() const {
  sys::check(::flock(fd(), LOCK_UN), "unlock a scratch directory");
  sweep_scratch_directories(data_);
}

void sweep_scratch_directories(const site::PrivateDirectory& data) {
  const auto scratch = data.try_subdirectory(kScratchDirectory);
  if (!scratch) {
    return;
  }
  for (const std::string& name : sys::list_directory(scratch->fd())) {
    const sys::Fd directory = try_open_beneath(scratch->fd(), name, O_RDONLY | O_DIRECTORY);
    const auto is_free = [&] {
      const site::PrivateDirectory locked = data.locked_subdirectory(kScratchDirectory);
      return ::flock(directory.get(), LOCK_EX | LOCK_NB) == 0;
    };
    if (directory && is_free()) {
      discard_tree(scratch->fd(), name);
    }
  }
}

void remove_scratch_directory(const site::PrivateDirectory& data, const std::string& name) {
  const auto scratch = data.try_subdirectory(kScratchDirectory);
  if (!scratch) {
    return;
  }
  if (const sys::Fd directory = try_open_beneath(scratch->fd(), name, O_RDONLY | O_DIRECTORY)) {
    sys::lock_file(directory.get(), LOCK_EX, "a scratch directory");
    discard_tree(scratch->fd(), name);
  }
}

uint64_t estimate_bytes_on_disk(int directory) {
  return bytes_beneath(directory, 0);
}

void discard_tree(int directory, const std::string& name) {
  const sys::Fd top = unlink_or_open(directory, name);
  while (top && ::unlinkat(directory, name.c_str(), AT_REMOVEDIR) != 0) {
    if (errno != ENOTEMPTY) {
      sys::fail_with(errno, "remove {}", name);
    }
    empty_directory(top.get(), top.get(), 0);
  }
}

}  // namespace runwax::views
