#pragma once

// Samples a run's disk for the supervisor's `Watch`. The kernel keeps no peak, and tells nobody
// when a write fails for lack of room, so a full disk must be seen while it is full.

#include "runwax/layout/disk.hpp"
#include "runwax/sys/waiting.hpp"

// Decides when the supervisor measures a run's disk, so that an idle run wakes nobody.
namespace runwax::supervisor {

class DiskWatch {
 public:
  DiskWatch(const layout::Disk& disk, const plan::Plan& plan);

  // `is_last` once nothing runs in the container.
  layout::Disk::Use sample(bool is_last);
  // How long the next sample can wait. Nothing: until `writes` is readable.
  [[nodiscard]] std::optional<sys::Clock::duration> pause() const;
  // Readable at the first write after a quiet sample, and then `note_write` is due. May be -1.
  [[nodiscard]] int writes() const { return is_armed_ ? writes_.get() : -1; }
  void note_write();
  [[nodiscard]] uint64_t peak() const { return peak_; }

 private:
  [[nodiscard]] bool hears_of_writes() const { return is_armed_ && !has_overlay_; }
  [[nodiscard]] sys::Clock::duration time_to_fill() const;
  // Whether the disk was filling, would have been full by now at that pace, and has been freed.
  [[nodiscard]] bool was_full_unseen(const layout::Disk::Use& use,
                                     sys::Clock::time_point now) const;

  const layout::Disk& disk_;
  bool is_limited_;
  bool has_overlay_;  // writes through one raise no event on older kernels
  std::optional<layout::Disk::Use> last_;
  sys::Clock::time_point last_at_;
  sys::Deadline full_at_;  // at the pace between the last two samples
  uint64_t peak_ = 0;
  bool was_full_ = false;
  sys::Clock::duration pause_{};
  sys::Fd writes_;
  bool is_armed_ = false;
};

}  // namespace runwax::supervisor
