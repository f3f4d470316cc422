#pragma once

#include <optional>
#include <string>

#include "runwax/cgroup/cgroup.hpp"

// The memory cgroup of a run's copies. It lies beside the container's, so the copies count against
// the run's slice or pod and not against the caller, while the container's own cgroup holds exactly
// the limit that the receipt names. For a planned `create`.
namespace runwax::cgroup {

// The kernel charges a page to whoever first writes it, for good. So the caller visits that cgroup
// while it copies. `Cgroup::destroy` removes it.
class CopiesVisit {
 public:
  // The caller has one thread, and a child that keeps systemd from removing the cgroup it leaves.
  // Does nothing if the run gets no memory cgroup, or the caller could not come back.
  explicit CopiesVisit(const Cgroup& run);
  CopiesVisit(const CopiesVisit&) = delete;
  CopiesVisit& operator=(const CopiesVisit&) = delete;
  ~CopiesVisit();

  void leave();

 private:
  std::optional<std::string> way_back_;  // the file to write to
};

}  // namespace runwax::cgroup
