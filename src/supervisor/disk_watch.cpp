#include "disk_watch.hpp"

#include <algorithm>

namespace runwax::supervisor {
namespace {

constexpr sys::Clock::duration kShortestBusyPause = std::chrono::milliseconds(1);
constexpr sys::Clock::duration kLongestBusyPause = std::chrono::milliseconds(50);
constexpr sys::Clock::duration kLongestQuietPause = std::chrono::seconds(2);
// More than one process can write to memory.
constexpr uint64_t kMostBytesEachMillisecond = uint64_t{4} << 20;
constexpr uint64_t kMostFilesEachMillisecond = 500;

// How long the rest lasts at the pace that led here, which a single `fallocate` must not set.
sys::Deadline when_used_up(uint64_t before, uint64_t left, uint64_t most_each_millisecond,
                           sys::Clock::time_point then, sys::Clock::time_point now) {
  using Milliseconds = std::chrono::duration<double, std::milli>;
  if (left >= before) {
    return {};
  }
  const auto rest = static_cast<double>(left);
  const Milliseconds lasts =
      std::max(Milliseconds(now - then) * (rest / static_cast<double>(before - left)),
               Milliseconds(rest / static_cast<double>(most_each_millisecond)));
  return lasts > std::chrono::hours(1)
             ? sys::Deadline()
             : now + std::chrono::duration_cast<sys::Clock::duration>(lasts);
}

}  // namespace

DiskWatch::DiskWatch(const layout::Disk& disk, const plan::Plan& plan)
    : disk_(disk),
      is_limited_(plan.limits["disk"].has_value()),
      has_overlay_(plan.rootfs_mode == policy::RootfsMode::kScratch) {}

layout::Disk::Use DiskWatch::sample(bool is_last) {
  layout::Disk::Use use = disk_.use(/*wait=*/is_last);
  if (use == last_ && is_limited_ && !is_armed_ && !is_last) {
    is_armed_ = disk_.arm(writes_);
    // Again, for a write that came just before.
    use = is_armed_ && !use.full ? disk_.use(/*wait=*/false) : use;
  }
  const bool is_quiet = use == last_;
  const sys::Clock::time_point now = sys::Clock::now();
  const bool was_missed = was_full_unseen(use, now);
  full_at_ = last_ ? sys::sooner(when_used_up(last_->free_bytes, use.free_bytes,
                                              kMostBytesEachMillisecond, last_at_, now),
                                 when_used_up(last_->free_files, use.free_files,
                                              kMostFilesEachMillisecond, last_at_, now))
                   : sys::Deadline();
  last_ = use;
  last_at_ = now;
  use.full = use.full || was_missed;
  peak_ = std::max(peak_, use.bytes);
  was_full_ = was_full_ || use.full;
  // Samples go on for a while after arming, because a write through a mapping raises no event.
  const sys::Clock::duration longest =
      hears_of_writes() ? kLongestQuietPause : std::max(time_to_fill(), kLongestBusyPause);
  pause_ = is_quiet ? std::min(pause_ * 2, longest)
                    : std::clamp(time_to_fill() / 2, kShortestBusyPause, kLongestBusyPause);
  return use;
}

// A busy machine can hold a sample up for longer than the disk stays full.
bool DiskWatch::was_full_unseen(const layout::Disk::Use& use, sys::Clock::time_point now) const {
  return last_ && full_at_ && now >= *full_at_ &&
         (use.free_bytes > last_->free_bytes || use.free_files > last_->free_files);
}

sys::Clock::duration DiskWatch::time_to_fill() const {
  if (!last_ || was_full_) {
    return kLongestQuietPause;
  }
  const uint64_t milliseconds = std::min(last_->free_bytes / kMostBytesEachMillisecond,
                                         last_->free_files / kMostFilesEachMillisecond);
  return std::chrono::milliseconds(
      std::min<uint64_t>(milliseconds, kLongestQuietPause / std::chrono::milliseconds(1)));
}

std::optional<sys::Clock::duration> DiskWatch::pause() const {
  if (!is_limited_ || (hears_of_writes() && pause_ == kLongestQuietPause)) {
    return std::nullopt;
  }
  return pause_;
}

// While the workload writes, events would only cost it time.
void DiskWatch::note_write() {
  layout::Disk::disarm(writes_);
  is_armed_ = false;
  last_.reset();
}

}  // namespace runwax::supervisor
