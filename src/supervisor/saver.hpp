#pragma once

#include <thread>

#include "runwax/cgroup/cgroup.hpp"
#include "runwax/changes/collector.hpp"
#include "runwax/layout/disk.hpp"
#include "runwax/sys/waiting.hpp"

// Has a run's changes saved every few seconds for as long as it writes, so that whatever kills it
// costs little. This is a thread of the supervisor.
namespace runwax::supervisor {

class Saver {
 public:
  // Nobody else may use the collector while this lives.
  Saver(changes::Collector& collector, const layout::Disk& disk, const cgroup::Cgroup& cgroup,
        changes::Tell tell);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  ~Saver();

 private:
  void keep_saving();

  changes::Collector& collector_;
  const layout::Disk& disk_;
  const cgroup::Cgroup& cgroup_;
  changes::Tell tell_;
  sys::Flag stopped_;
  std::thread thread_;
};

}  // namespace runwax::supervisor
