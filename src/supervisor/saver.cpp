#include "saver.hpp"

#include <algorithm>

namespace runwax::supervisor {
namespace {

using namespace std::chrono_literals;

// A short run never pays for a save.
constexpr sys::Clock::duration kTimeToFirstSave = 1s;
// Between two, so that they take a twentieth of one core while an edit waits under ten seconds.
constexpr int kPauseForEachSave = 20;
constexpr sys::Clock::duration kLeastBetweenSaves = 2s;
constexpr sys::Clock::duration kMostBetweenSaves = 6s;

}  // namespace

Saver::Saver(changes::Collector& collector, const layout::Disk& disk, const cgroup::Cgroup& cgroup,
             changes::Tell tell)
    : collector_(collector), disk_(disk), cgroup_(cgroup), tell_(std::move(tell)), thread_([this] {
        keep_saving();
      }) {}

Saver::~Saver() {
  stopped_.raise();
  thread_.join();
}

void Saver::keep_saving() {
  sys::Fd writes;
  std::optional<std::chrono::nanoseconds> cpu_time_saved;
  for (auto due = sys::Clock::now() + kTimeToFirstSave;
       sys::first_readable({stopped_.fd()}, due) < 0;) {
    const sys::Clock::time_point began = sys::Clock::now();
    bool waits_for_write = false;
    try {
      // Where the kernel tells of no writes, a run that has used no CPU time has made none.
      const bool is_armed = disk_.arm(writes);
      const auto cpu_time = is_armed ? std::nullopt : cgroup_.usage().cpu_time;
      if (!cpu_time || cpu_time != cpu_time_saved) {
        const bool is_saved = collector_.save(tell_);
        cpu_time_saved = is_saved ? cpu_time : std::nullopt;
        waits_for_write = is_armed && is_saved;
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next may work
    }
    const sys::Clock::time_point now = sys::Clock::now();
    due =
        now + std::clamp((now - began) * kPauseForEachSave, kLeastBetweenSaves, kMostBetweenSaves);
    if (waits_for_write) {
      sys::first_readable({stopped_.fd(), writes.get()});
      due = std::max(due, sys::Clock::now() + kTimeToFirstSave);
    }
    layout::Disk::disarm(writes);
  }
}

}  // namespace runwax::supervisor
