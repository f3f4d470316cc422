#pragma once

#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "disk_watch.hpp"
#include "egress.hpp"
#include "relay.hpp"
#include "runwax/cgroup/cgroup.hpp"
#include "runwax/policy/terms.hpp"
#include "session.hpp"

namespace runwax::planned {

// A limit or a ttl that ended a run.
struct Breach {
  std::string cause;
  std::string message;  // for stderr
};

struct Verdict {
  std::optional<Breach> breach;  // the first
  std::vector<std::string> limits_hit;
  json::Value usage;
  json::Value lowered;  // limits that the engine set below the plan's
  std::string failure;  // why the run was ended, if it could not be watched
};

// Holds a run to its limits, on a thread that never waits for the workload or the engine. Also
// ends the run when the engine dies, or the supervisor is asked to stop.
class Watch {
 public:
  struct Subject {
    const policy::Terms& terms;
    const cgroup::Cgroup& cgroup;
    const Disk& disk;
    Meter& meter;
    Activity& activity;  // of the workload alone, or a health check would keep it from idling
    const Egress& egress;
    Clock::time_point created;
    const Session& session;
    pid_t guard_pid = 0;
    int guard = -1;  // pidfds
    int creator = -1;
    bool creator_stays = false;  // it is the guard's parent to the end
  };

  explicit Watch(const Subject& subject);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { stop(); }

  // Idle time counts from here. False if the run has already been ended.
  bool begin();
  // Once the workload has ended.
  void stop();
  // Once all processes have ended, and their output is counted.
  Verdict conclude();

  // When the wall limit or a ttl lapses.
  [[nodiscard]] Deadline end_of_time() const;

 private:
  void patrol();
  // Ends the run on a breach, and otherwise says when to look again.
  Deadline inspect();
  [[nodiscard]] Clock::time_point last_activity() const;
  Deadline check_time(Clock::time_point now);
  Deadline check_cpu(Clock::time_point now);
  Deadline check_memory(Clock::time_point now);
  Deadline check_disk(Clock::time_point now);
  void note_limit(std::string_view name);
  [[nodiscard]] json::Value lowered_limits() const;
  void follow_engine();
  void end_run();

  Subject subject_;
  std::optional<cgroup::OomWatch> oom_;
  sys::Fd stop_signals_;
  sys::Fd adopter_;
  int engine_;
  Flag stopped_;
  Flag begun_;

  std::mutex mutex_;
  Verdict verdict_;
  bool running_ = false;
  bool ending_ = false;
  Deadline ended_at_;
  Deadline oom_suspected_until_;
  DiskWatch disk_;
  std::thread thread_;
};

}  // namespace runwax::planned
