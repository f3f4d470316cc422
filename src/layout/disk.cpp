#include "runwax/layout/disk.hpp"

#include <sys/fanotify.h>
#include <sys/vfs.h>

#include <algorithm>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/selinux.hpp"
#include "runwax/sys/units.hpp"
#include "runwax/sys/waiting.hpp"
#include "runwax/views/disk_image.hpp"

namespace runwax::layout {
namespace {

// An inode takes about 1 KiB of the kernel's memory, which the size does not count.
constexpr uint64_t kBytesForEachInode = 2048;
constexpr uint64_t kLeastInodes = 1024;
// Unlike a tmpfs of no size, one of this size still reports what is used.
constexpr uint64_t kBoundless = uint64_t{1} << 50;
// ext4 refuses a write of up to 2 MiB whole, so it is full before its last block is gone.
constexpr fsblkcnt_t kImageSlackBlocks = 512;
// A disk can be full for a moment only, but to use and to free this last part of it takes longer.
constexpr uint64_t kLastPart = 256;
constexpr int kRestForEachWalk = 4;
constexpr std::chrono::milliseconds kTimeForSmallWalk{5};

uint64_t page_size() {
  return static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
}

// tmpfs would round up, past the limit.
uint64_t whole_pages(uint64_t bytes) {
  return std::max(bytes / page_size(), uint64_t{1}) * page_size();
}

}  // namespace

sys::Fd make_tmpfs(std::optional<uint64_t> size, const std::string& label) {
  const uint64_t inodes = size ? std::max(*size / kBytesForEachInode, kLeastInodes) : 0;
  const auto options =
      sys::with_label({{"size", std::to_string(whole_pages(size.value_or(kBoundless)))},
                       {"nr_inodes", std::to_string(inodes)},
                       {"mode", "755"}},
                      label);
  return sys::make_filesystem("tmpfs", options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
}

DiskDirectory make_disk_directory(int filesystem, const std::string& name) {
  sys::check(::mkdirat(filesystem, name.c_str(), 0), "make a private directory");
  sys::check(::fchmodat(filesystem, name.c_str(), 0755, 0), "open up a private directory");
  return {filesystem, name, sys::open_directory(filesystem, name)};
}

Disk::Disk(const plan::Plan& plan, const site::PrivateDirectory& data, const std::string& run_id,
           const std::vector<uint64_t>& reserved, std::string label)
    : label_(std::move(label)), limit_(plan.limits["disk"]) {
  uint64_t taken = 0;
  for (const uint64_t size : reserved) {
    taken += needs_own_filesystem(size) ? whole_pages(size) : 0;
  }
  if (limit_ && *limit_ < page_size()) {
    throw Refusal(code::kTooLarge, "the disk limit is less than one page",
                  "raise it to at least " + sys::format_size(page_size()));
  }
  if (limit_ && taken + page_size() > *limit_) {
    throw Refusal(
        code::kTooLarge,
        fmt::format("the sizes of the tmpfs mounts, {} in all, leave nothing of the disk limit, {}",
                    sys::format_size(taken), sys::format_size(*limit_)),
        "lower their sizes, or raise the limit");
  }
  shared_size_ = limit_ ? std::optional(*limit_ - taken) : std::nullopt;
  const bool on_disk = std::any_of(plan.grants.begin(), plan.grants.end(),
                                   [](const plan::Grant& grant) { return grant.on_disk; });
  filesystems_.push_back(on_disk ? make_on_disk(plan, data, run_id)
                                 : make_tmpfs(shared_size_, label_));
}

sys::Fd Disk::make_on_disk(const plan::Plan& plan, const site::PrivateDirectory& data,
                           const std::string& run_id) {
  if (shared_size_ && views::can_make_image()) {
    in_image_ = true;
    return views::make_image_filesystem(data, *shared_size_, label_);
  }
  if (shared_size_ && !plan.is_optional("limit.disk")) {
    throw Refusal(
        code::kControlMissing,
        "limit.disk cannot be enforced on disk without the host's root, loop devices and mkfs.ext4",
        R"(leave out the path's "backing", or add "limit.disk" to the template's )"
        R"("optional_controls" to have the limit only measured)");
  }
  sys::Fd mount = sys::clone_mount(directory_.emplace(data, run_id).fd(), sys::Depth::kTop);
  sys::with_context("run programs from the data directory", [&] {
    sys::change_mount(mount.get(), {.clear = MOUNT_ATTR_NOEXEC, .propagation = MS_PRIVATE},
                      sys::Depth::kTop);
  });
  return mount;
}

bool Disk::needs_own_filesystem(uint64_t size) const {
  return !limit_ || size < *limit_;
}

DiskDirectory Disk::make_shared_directory() {
  return make_disk_directory(filesystems_.front().get(), std::to_string(++directories_));
}

DiskDirectory Disk::make_sized_directory(uint64_t size) {
  if (!needs_own_filesystem(size)) {
    return make_shared_directory();
  }
  return make_disk_directory(filesystems_.emplace_back(make_tmpfs(size, label_)).get(),
                             std::to_string(++directories_));
}

void Disk::label_files() const {
  if (directory_) {
    sys::with_context("the run's files in the data directory",
                      [&] { sys::set_labels_beneath(directory_->fd(), label_); });
  }
}

uint64_t Disk::sample_directory(bool wait) const {
  const auto walk = [directory = filesystems_.front().get()] {
    const sys::Clock::time_point began = sys::Clock::now();
    const uint64_t bytes = views::estimate_bytes_on_disk(directory);
    return Sample{bytes, sys::Clock::now() + (sys::Clock::now() - began) * kRestForEachWalk};
  };
  if (wait) {
    return walk().bytes;
  }
  if (!next_sample_.valid() && sys::Clock::now() >= sample_.fresh_until) {
    next_sample_ = std::async(std::launch::async, walk);
  }
  if (next_sample_.valid() &&
      next_sample_.wait_for(kTimeForSmallWalk) == std::future_status::ready) {
    sample_ = next_sample_.get();
  }
  return sample_.bytes;
}

Disk::Use Disk::use(bool wait) const {
  Use use;
  for (const sys::Fd& filesystem : filesystems_) {
    const bool is_shared = &filesystem == &filesystems_.front();
    if (is_shared && directory_) {
      use.bytes = sample_directory(wait);
      use.full = use.overdrawn = shared_size_ && use.bytes > *shared_size_;
      continue;
    }
    struct statfs status{};
    sys::check(::fstatfs(filesystem.get(), &status), "measure the run's disk");
    use.bytes += (status.f_blocks - status.f_bfree) * static_cast<uint64_t>(status.f_bsize);
    if (limit_) {
      const uint64_t slack =
          std::max(status.f_blocks / kLastPart,
                   is_shared && in_image_ ? std::min(status.f_blocks / 16, kImageSlackBlocks) : 0);
      use.full =
          use.full || status.f_bavail <= slack || status.f_ffree <= status.f_files / kLastPart;
      use.free_bytes =
          std::min(use.free_bytes, status.f_bavail * static_cast<uint64_t>(status.f_bsize));
      use.free_files = std::min(use.free_files, status.f_ffree);
    }
  }
  return use;
}

bool Disk::arm(sys::Fd& writes) const {
  // The rest of that filesystem is the host's.
  if (directory_) {
    return false;
  }
  if (!writes) {
    writes.reset(::fanotify_init(FAN_REPORT_FID | FAN_CLOEXEC | FAN_NONBLOCK, O_RDONLY));
  }
  return std::all_of(filesystems_.begin(), filesystems_.end(), [&](const sys::Fd& filesystem) {
    return ::fanotify_mark(writes.get(), FAN_MARK_ADD | FAN_MARK_FILESYSTEM,
                           FAN_MODIFY | FAN_CREATE | FAN_DELETE | FAN_MOVE | FAN_ATTRIB |
                               FAN_CLOSE_WRITE | FAN_ONDIR,
                           filesystem.get(), ".") == 0;
  });
}

void Disk::disarm(const sys::Fd& writes) {
  ::fanotify_mark(writes.get(), FAN_MARK_FLUSH | FAN_MARK_FILESYSTEM, 0, AT_FDCWD, nullptr);
  for (std::array<char, 4096> events{}; ::read(writes.get(), events.data(), events.size()) > 0;) {
  }
}

void Disk::clear() const {
  if (next_sample_.valid()) {
    next_sample_.wait();
  }
  if (directory_) {
    directory_->remove();
  }
}

std::vector<int> Disk::descriptors() const {
  std::vector<int> numbers;
  numbers.reserve(filesystems_.size());
  for (const sys::Fd& filesystem : filesystems_) {
    numbers.push_back(filesystem.get());
  }
  if (directory_) {
    numbers.push_back(directory_->fd());
  }
  return numbers;
}

}  // namespace runwax::layout
