#pragma once

#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "disk_watch.hpp"
#include "runwax/cgroup/cgroup.hpp"
#include "runwax/plan/plan.hpp"
#include "runwax/state/store.hpp"
#include "runwax/supervisor/egress.hpp"
#include "runwax/supervisor/session.hpp"
#include "runwax/supervisor/stream_pump.hpp"
#include "warnings.hpp"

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
    const state::Entry& entry;
    const cgroup::Cgroup& cgroup;
    const layout::Disk& disk;
    OutputCounter& counter;
    Activity& activity;  // of the workload alone, or a health check would keep it from idling
    const Egress& egress;
    Broker& broker;
    sys::Clock::time_point created;
    const Session& session;
    pid_t guard_pid = 0;
    int guard = -1;  // pidfds
    int creator = -1;
    bool creator_stays = false;  // it is the guard's parent to the end
    Notices* notices = nullptr;  // if a person is there to be warned
    std::string run_id;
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
  // Anew, once the last replies have been counted. Nothing: the counts are lost.
  WatchResult conclude_tokens(const std::optional<std::vector<receipt::ModelUse>>& models);

  // When the wall limit or a ttl lapses.
  [[nodiscard]] sys::Deadline end_of_time() const;
  // After `stop`: whether the supervisor was asked to stop since, or the engine has died.
  [[nodiscard]] bool is_called_off() const;

  // Any thread may call these.
  std::vector<messages::Gauge> gauges(std::optional<uint64_t> tokens);
  // What the wall limit would be. Fails if that would not give the run so much more time.
  sys::Duration extended_wall(sys::Duration more);
  // Fails if the run has been ended.
  void set_wall(sys::Duration limit);

 private:
  void patrol();
  // Ends the run on a breach, and otherwise says when to look again.
  sys::Deadline inspect();
  [[nodiscard]] sys::Clock::time_point last_activity() const;
  [[nodiscard]] const plan::Grant* first_to_lapse() const;
  // Those whose end can be foreseen.
  [[nodiscard]] std::vector<messages::Gauge> foreseeable(sys::Clock::time_point now) const;
  sys::Deadline check_time(sys::Clock::time_point now);
  sys::Deadline check_cpu(sys::Clock::time_point now);
  sys::Deadline check_memory(sys::Clock::time_point now);
  sys::Deadline check_disk(sys::Clock::time_point now);
  void check_tokens(const receipt::Spending& spending);
  void note_limit(policy::Limit limit);
  [[nodiscard]] policy::Lowered lowered_limits(const cgroup::Limits& set) const;
  void follow_engine();
  void end_run();

  Target target_;
  std::optional<cgroup::OomWatch> oom_;
  sys::Fd stop_signals_;
  sys::Fd adopter_;
  int engine_;
  sys::Flag stopped_;
  sys::Flag stirred_;  // the run has begun, or has a new limit

  std::mutex mutex_;
  policy::Limits limits_;  // the plan's, as amended
  std::optional<Warnings> warnings_;
  std::optional<uint64_t> cpu_used_;  // all as last seen
  std::optional<uint64_t> disk_used_;
  std::optional<uint64_t> tokens_used_;
  WatchResult result_;
  bool running_ = false;
  bool ending_ = false;
  sys::Deadline ended_at_;
  sys::Deadline oom_suspected_until_;
  DiskWatch disk_;
  std::thread thread_;
};

}  // namespace runwax::supervisor
