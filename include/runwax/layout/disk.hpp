#pragma once

#include <chrono>
#include <cstdint>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "runwax/plan/plan.hpp"
#include "runwax/views/backing.hpp"

// The filesystems that a run writes to. `create` makes them, and the supervisor measures them.
namespace runwax::layout {

// A directory of a filesystem that is mounted nowhere yet.
struct DiskDirectory {
  int filesystem = -1;
  std::string name;
  sys::Fd directory;
};

// A detached tmpfs, nosuid and nodev. Without a size it is as good as unbounded. `label` is
// SELinux's, or empty.
sys::Fd make_tmpfs(std::optional<uint64_t> size, const std::string& label);
DiskDirectory make_disk_directory(int filesystem, const std::string& name);

// All the space that a run can write to. The sizes of its filesystems add up to the `disk` limit,
// unless the shared one is only a directory on the host's disk.
class Disk {
 public:
  // `reserved` are the sizes that `make_sized_directory` will be asked for.
  Disk(const plan::Plan& plan, const site::PrivateDirectory& data, const std::string& run_id,
       const std::vector<uint64_t>& reserved, std::string label);

  // Shares what is not reserved with all other such directories.
  DiskDirectory make_shared_directory();
  DiskDirectory make_sized_directory(uint64_t size);
  // Once it is filled. A filesystem of our own has had the label from the start.
  void label_files() const;

  struct Use {
    uint64_t bytes = 0;
    // Of the filesystem that has the least.
    uint64_t free_bytes = UINT64_MAX;
    uint64_t free_files = UINT64_MAX;
    bool full = false;       // or so nearly that it may have been a moment ago
    bool overdrawn = false;  // past the limit, and the kernel stops no write

    bool operator==(const Use&) const = default;
  };
  // A directory is measured on a thread, so unless `wait` this may be an earlier sample.
  [[nodiscard]] Use use(bool wait) const;
  // Makes the descriptor readable at the next write anywhere on the disk, and opens it if it is
  // empty. False where the kernel does not allow that: for a user, before Linux 6.16.
  [[nodiscard]] bool arm(sys::Fd& writes) const;
  static void disarm(const sys::Fd& writes);
  // Once nothing runs in the container, and its changes are stored.
  void clear() const;
  [[nodiscard]] std::vector<int> descriptors() const;

 private:
  [[nodiscard]] bool needs_own_filesystem(uint64_t size) const;
  sys::Fd make_on_disk(const plan::Plan& plan, const site::PrivateDirectory& data,
                       const std::string& run_id);
  [[nodiscard]] uint64_t sample_directory(bool wait) const;

  struct Sample {
    uint64_t bytes = 0;
    std::chrono::steady_clock::time_point fresh_until;
  };

  std::string label_;
  std::optional<uint64_t> limit_;
  std::optional<uint64_t> shared_size_;
  bool in_image_ = false;
  std::optional<views::ScratchDirectory> directory_;
  mutable Sample sample_;
  mutable std::future<Sample> next_sample_;
  std::vector<sys::Fd> filesystems_;  // the shared one first
  size_t directories_ = 0;
};

}  // namespace runwax::layout
