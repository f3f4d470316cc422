#pragma once

#include <map>
#include <string>

#include "runwax/messages/live.hpp"
#include "runwax/supervisor/notices.hpp"

// Warns the person at a run's terminal of a limit that is near. For the supervisor's `Watch`.
namespace runwax::supervisor {

// From this much use on, the limit is near.
uint64_t warning_mark(const policy::LimitRow& row, uint64_t limit);

class Warnings {
 public:
  Warnings(std::string run_id, Notices& notices) : run_id_(std::move(run_id)), notices_(notices) {}

  // Says when a time will be near. The caller hears by itself when bytes are.
  sys::Deadline check(const std::vector<messages::Gauge>& gauges, sys::Clock::time_point now);

 private:
  [[nodiscard]] Notice warning(const messages::Gauge& gauge, sys::Clock::time_point now) const;

  std::string run_id_;
  Notices& notices_;
  std::map<std::string, uint64_t> warned_of_;  // each name's limit at that time
};

}  // namespace runwax::supervisor
