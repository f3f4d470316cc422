#pragma once

#include <chrono>
#include <optional>

#include "runwax/sys/fd.hpp"

// When the relay last carried bytes. runwax-egress writes it and the supervisor reads it, in a page
// that they share, so that neither ever wakes or waits for the other.
namespace runwax::egress {

using Clock = std::chrono::steady_clock;

class TrafficClock {
 public:
  // With a new page.
  TrafficClock();
  // With the page of another process's clock.
  explicit TrafficClock(sys::Fd page);
  TrafficClock(const TrafficClock&) = delete;
  TrafficClock& operator=(const TrafficClock&) = delete;
  ~TrafficClock();

  [[nodiscard]] int page() const { return page_.get(); }

  // Any thread may call these.
  void note_traffic();
  [[nodiscard]] std::optional<Clock::time_point> last_traffic() const;

 private:
  sys::Fd page_;
  Clock::rep* ticks_;  // 0 before any traffic
};

}  // namespace runwax::egress
