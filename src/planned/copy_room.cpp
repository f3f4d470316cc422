#include "copy_room.hpp"

#include <thread>

#include "runwax/cgroup/memory_room.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/slow_step.hpp"
#include "runwax/sys/waiting.hpp"
#include "runwax/views/work.hpp"

namespace runwax::planned {
namespace {

// Less stays with the caller, like the supervisor's own memory: on v2 a move takes milliseconds.
constexpr uint64_t kBytesWorthMoving = uint64_t{4} << 20;
// So that a small run looks only once.
constexpr uint64_t kLeastReserved = uint64_t{1} << 20;
constexpr uint64_t kBytesForOwnProcesses = uint64_t{8} << 20;
constexpr uint64_t kMostBytesReserved = uint64_t{1} << 50;
constexpr std::chrono::milliseconds kPauseForOthers{20};
constexpr std::chrono::minutes kLongestWaitForOthers{10};  // one of them may have been stopped
constexpr const char* kWaiting = "waiting for memory to copy";
constexpr const char* kOomScore = "/proc/self/oom_score_adj";

// The copies in the making are locks on byte ranges of the data directory, each as long as its copy
// and above all others. So they need no file, and end with their process.
struct flock lock_range(int ledger, int command, short type, uint64_t start, uint64_t length) {
  struct flock range{.l_type = type,
                     .l_whence = SEEK_SET,
                     .l_start = static_cast<off_t>(start),
                     .l_len = static_cast<off_t>(length)};
  sys::check(::fcntl(ledger, command, &range), "reserve memory for a copy");
  return range;
}

uint64_t end_of_others(int ledger) {
  for (uint64_t end = 0;;) {
    const struct flock other = lock_range(ledger, F_OFD_GETLK, F_WRLCK, end, 0);
    if (other.l_type == F_UNLCK || other.l_len == 0) {
      return end;
    }
    end = static_cast<uint64_t>(other.l_start + other.l_len);
  }
}

// A cgroup's usage is exact, but its count of caches lags, so that what a run has just stored seems
// to take room. A shortage is therefore believed only once it has outlasted that lag.
// Unwritten caches are waited for too. Only those on the filesystem of `data` are hurried, since
// another one may hang.
cgroup::MemoryRoom find_room_for(int data, const std::string& label, uint64_t bytes) {
  sys::SlowStep step(kWaiting, label);
  const sys::Clock::time_point began = sys::Clock::now();
  for (bool has_hurried = false;; std::this_thread::sleep_for(kPauseForOthers)) {
    const auto waited = sys::Clock::now() - began;
    cgroup::MemoryRoom room = cgroup::find_memory_room();
    const bool fits_once_written = bytes <= room.bytes + room.unwritten;
    if (bytes <= room.bytes || room.cgroup.empty() ||
        waited >= (fits_once_written ? cgroup::kAgeOfUnwritten : cgroup::kAgeOfCounts)) {
      return room;
    }
    if (fits_once_written && !std::exchange(has_hurried, true)) {
      ::syncfs(sys::open_directory(data, ".").get());  // the next look tells whether it helped
    }
    step.pulse();
  }
}

void require_room(const std::string& label, uint64_t bytes, const cgroup::MemoryRoom& room) {
  if (bytes <= room.bytes) {
    return;
  }
  const auto cause = [&](const std::string& cgroup) {
    return fmt::format("{} needs {} of memory, and {} has only {} left", label,
                       views::describe_size(bytes), room.cgroup.empty() ? "the host" : cgroup,
                       views::describe_size(room.bytes));
  };
  throw Refusal(code::kTooLarge, cause("the cgroup " + room.cgroup),
                "wait for another run to end, or copy less; a retain or scratch copy can also have "
                R"("backing": "disk")",
                cause("a cgroup above the run"));
}

}  // namespace

CopyRoom::~CopyRoom() {
  try {
    finish();
  } catch (const std::exception& error) {
    sys::log_warning(error.what());
  }
}

void CopyRoom::admit(const std::string& label, uint64_t bytes) {
  bytes = std::min(bytes, kMostBytesReserved);
  admitted_ += bytes;
  if (admitted_ >= kBytesWorthMoving && !visit_) {
    require_room("the run's supervisor", kBytesForOwnProcesses,
                 find_room_for(data_.fd(), label, kBytesForOwnProcesses));
    creation_.save_record(/*supervised=*/true);  // so that `delete` finds the cgroup
    stand_first_for_the_killer();
    visit_.emplace(creation_.cgroup());
    reserved_until_ = 0;
  }
  if (admitted_ > reserved_until_) {
    const uint64_t reserved = std::max(bytes, kLeastReserved);
    reserve(label, reserved + kBytesForOwnProcesses);
    reserved_until_ = admitted_ - bytes + reserved;
  }
}

// What the others have copied so far is counted twice, which can only make us wait for them.
void CopyRoom::reserve(const std::string& label, uint64_t bytes) {
  if (!ledger_) {
    ledger_ = sys::open_directory(data_.fd(), ".");
  }
  const sys::Clock::time_point give_up_at = sys::Clock::now() + kLongestWaitForOthers;
  sys::SlowStep step(kWaiting, label);
  uint64_t lately = 0;  // copies that may have displaced caches which are still counted
  for (sys::Clock::time_point counts_are_fresh;;) {
    release();
    const uint64_t others = end_of_others(ledger_.get());
    if (others >= lately || sys::Clock::now() >= counts_are_fresh) {
      lately = others;
      counts_are_fresh = sys::Clock::now() + cgroup::kAgeOfCounts;
    }
    lock_range(ledger_.get(), F_OFD_SETLK, F_RDLCK, others, bytes);
    if (end_of_others(ledger_.get()) > others) {
      continue;  // another came at the same moment
    }
    cgroup::MemoryRoom room = cgroup::find_memory_room();
    const uint64_t promised = room.cgroup.empty() ? others : lately;
    if (promised + bytes <= room.bytes) {
      return;
    }
    release();
    if (sys::Clock::now() >= give_up_at) {
      room.bytes -= std::min(room.bytes, promised);
    } else if (bytes > room.bytes) {
      room = find_room_for(data_.fd(), label, bytes);
    }
    require_room(label, bytes, room);
    step.pulse();
    std::this_thread::sleep_for(kPauseForOthers);
  }
}

void CopyRoom::release() const {
  if (ledger_) {
    lock_range(ledger_.get(), F_OFD_SETLK, F_UNLCK, 0, 0);
  }
}

// Someone else may take the room meanwhile. The kernel does not see whose files fill the memory,
// and would pick the largest process.
void CopyRoom::stand_first_for_the_killer() {
  std::string score = sys::read_file(AT_FDCWD, kOomScore);
  sys::write_control(AT_FDCWD, kOomScore, "1000");
  own_oom_score_ = std::move(score);
}

void CopyRoom::finish() {
  release();
  if (visit_) {
    visit_->leave();
  }
  if (const auto score = std::exchange(own_oom_score_, std::nullopt)) {
    sys::write_control(AT_FDCWD, kOomScore, *score);
  }
}

}  // namespace runwax::planned
