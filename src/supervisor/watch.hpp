#pragma once

#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "disk_watch.hpp"
#include "runwax/cgroup/cgroup.hpp"
#include "runwax/plan/plan.hpp"
#include "runwax/supervisor/egress.hpp"
#include "runwax/supervisor/session.hpp"
#include "runwax/supervisor/stream_pump.hpp"

// Enforces a run's limits, on a thread of the supervisor.
namespace runwax::supervisor {

// A limit or a ttl that ended a run.
struct Breach {
  std::string cause;
  std::string message;  // for stderr
};

struct WatchResult {
  std::optional<Breach> breach;  // the first
  std::vector<std::string> limits_hit;
  policy::Usage usage;
  policy::Lowered lowered;
  std::string failure;  // why the run was ended, if it could not be watched
};

// Holds a run to its limits, on a thread that never waits for the workload or the engine. Also
// ends the run when the engine dies, or the supervisor is asked to stop.
class Watch {
 public:
  struct Target {
    const plan::Plan& plan;
    const cgroup::Cgroup& cgroup;
    const layout::Disk& disk;
    OutputCounter& counter;
    Activity& activity;  // of the workload alone, or a health check would keep it from idling
    const Egress& egress;
    sys::Clock::time_point created;
    const Session& session;
    pid_t guard_pid = 0;
    int guard = -1;  // pidfds
    int creator = -1;
    bool creator_stays = false;  // it is the guard's parent to the end
  };

  explicit Watch(const Target& target);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { stop(); }

  // Idle time counts from here. False if the run has already been ended.
  bool begin();
  // Once the workload has ended.
  void stop();
  // Once all processes have ended, and their output is counted.
  WatchResult conclude();

  // When the wall limit or a ttl lapses.
  [[nodiscard]] sys::Deadline end_of_time() const;

 private:
  void patrol();
  // Ends the run on a breach, and otherwise says when to look again.
  sys::Deadline inspect();
  [[nodiscard]] sys::Clock::time_point last_activity() const;
  sys::Deadline check_time(sys::Clock::time_point now);
  sys::Deadline check_cpu(sys::Clock::time_point now);
  sys::Deadline check_memory(sys::Clock::time_point now);
  sys::Deadline check_disk(sys::Clock::time_point now);
  void note_limit(policy::Limit limit);
  [[nodiscard]] policy::Lowered lowered_limits() const;
  void follow_engine();
  void end_run();

  Target target_;
  std::optional<cgroup::OomWatch> oom_;
  sys::Fd stop_signals_;
  sys::Fd adopter_;
  int engine_;
  sys::Flag stopped_;
  sys::Flag begun_;

  std::mutex mutex_;
  WatchResult result_;
  bool running_ = false;
  bool ending_ = false;
  sys::Deadline ended_at_;
  sys::Deadline oom_suspected_until_;
  DiskWatch disk_;
  std::thread thread_;
};

}  // namespace runwax::supervisor
