#include "runwax/views/disk_image.hpp"

#include <linux/fs.h>
#include <linux/loop.h>
#include <sys/ioctl.h>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/selinux.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/views/backing.hpp"
#include "runwax/views/work.hpp"

namespace runwax::views {
namespace {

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

}  // namespace runwax::views
