#pragma once

#include <chrono>
#include <initializer_list>
#include <optional>

#include "runwax/sys/fd.hpp"

// Waiting for descriptors, deadlines and other threads. For any process.
namespace runwax::sys {

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

// The earlier of the two.
Deadline sooner(Deadline one, Deadline other);

// The first of these that is readable, or -1 once the deadline has passed. Skips a -1 among them.
int first_readable(std::initializer_list<int> fds, Deadline deadline = {});

// For one thread to wake others. Readable from the time that it is raised.
class Flag {
 public:
  Flag();

  void raise() const;
  [[nodiscard]] int fd() const { return event_.get(); }

 private:
  Fd event_;
};

}  // namespace runwax::sys
