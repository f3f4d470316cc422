#include "runwax/egress/traffic_clock.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "runwax/sys/error.hpp"

namespace runwax::egress {
namespace {

using SharedTicks = std::atomic_ref<Clock::rep>;
static_assert(SharedTicks::is_always_lock_free, "a lock would not be shared between processes");

// Sealed, since a page that shrank would kill its reader.
sys::Fd make_page() {
  sys::Fd page(sys::check(::memfd_create("traffic", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                          "make the traffic clock"));
  sys::check(::ftruncate(page.get(), sizeof(Clock::rep)), "size the traffic clock");
  sys::check(::fcntl(page.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL),
             "seal the traffic clock");
  return page;
}

Clock::rep* map_ticks(int page) {
  void* start = ::mmap(nullptr, sizeof(Clock::rep), PROT_READ | PROT_WRITE, MAP_SHARED, page, 0);
  if (start == MAP_FAILED) {
    sys::fail_with(errno, "map the traffic clock");
  }
  return static_cast<Clock::rep*>(start);
}

}  // namespace

TrafficClock::TrafficClock() : TrafficClock(make_page()) {}

TrafficClock::TrafficClock(sys::Fd page) : page_(std::move(page)), ticks_(map_ticks(page_.get())) {}

TrafficClock::~TrafficClock() {
  ::munmap(ticks_, sizeof *ticks_);
}

void TrafficClock::note_traffic() {
  SharedTicks(*ticks_).store(Clock::now().time_since_epoch().count(), std::memory_order_relaxed);
}

std::optional<Clock::time_point> TrafficClock::last_traffic() const {
  const Clock::duration ticks(SharedTicks(*ticks_).load(std::memory_order_relaxed));
  if (ticks <= Clock::duration::zero()) {
    return std::nullopt;
  }
  // The writer parses hostile bytes, so its word is not taken for a time to come.
  return std::min(Clock::time_point(ticks), Clock::now());
}

}  // namespace runwax::egress
