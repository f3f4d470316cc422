#include "watch.hpp"

#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <csignal>

#include "runwax/runtime/lowest_limits.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::supervisor {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kShortestPause{10};
// On cgroup v1 the news of an OOM comes before the kill is counted.
constexpr milliseconds kTimeToCountOom{500};
// A guard that is killed cannot wait for the receipt, so it gets time to clear up by itself.
constexpr milliseconds kTimeForGuard{2000};

sys::Fd watch_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) {
    sigaddset(&signals, signal);
  }
  return sys::Fd(sys::check(::signalfd(-1, &signals, SFD_CLOEXEC), "watch signals"));
}

template <typename Duration>
uint64_t in_milliseconds(Duration duration) {
  return std::chrono::duration_cast<milliseconds>(duration).count();
}

}  // namespace

Watch::Watch(const Target& target)
    : target_(target),
      oom_(target.plan.limits["memory"] ? target.cgroup.watch_oom() : std::nullopt),
      stop_signals_(watch_stop_signals()),
      engine_(target.creator),
      limits_(target.plan.limits),
      warnings_(target.notices != nullptr
                    ? std::optional<Warnings>({target.run_id, *target.notices})
                    : std::nullopt),
      disk_(target.disk, target.plan),
      thread_([this] { patrol(); }) {}

bool Watch::begin() {
  const std::scoped_lock lock(mutex_);
  inspect();
  target_.activity.note();
  running_ = true;
  stirred_.raise();
  return !ending_;
}

void Watch::stop() {
  stopped_.raise();
  if (thread_.joinable()) {
    thread_.join();
    const std::scoped_lock lock(mutex_);
    ended_at_ = sys::Clock::now();
  }
}

void Watch::patrol() {
  try {
    for (std::unique_lock lock(mutex_); !ending_;) {
      const sys::Deadline next = inspect();
      if (ending_) {
        break;
      }
      const int disk_writes = disk_.writes();
      const int news = running_ ? target_.broker.spending_news() : -1;
      lock.unlock();
      const int woken =
          sys::first_readable({stopped_.fd(), stop_signals_.get(), engine_,
                               target_.counter.overflow().fd(), oom_ ? oom_->fd() : -1, disk_writes,
                               stirred_.fd(), target_.counter.nearing().fd(), news},
                              next);
      lock.lock();
      if (woken == stopped_.fd()) {
        return;
      }
      if (woken == stop_signals_.get()) {
        end_run();
      } else if (woken >= 0 && woken == engine_) {
        follow_engine();
      } else if (woken >= 0 && woken == disk_writes) {
        disk_.note_write();
      } else if (woken == stirred_.fd() || woken == target_.counter.nearing().fd()) {
        eventfd_t count = 0;
        ::eventfd_read(woken, &count);
      }
    }
    if (sys::first_readable({stopped_.fd()}, sys::Clock::now() + kTimeForGuard) >= 0) {
      return;
    }
  } catch (const std::exception& error) {
    // A run that cannot be watched does not go on.
    const std::scoped_lock lock(mutex_);
    result_.failure = fmt::format("the run could not be watched: {}", error.what());
  }
  sys::send_signal(target_.guard, SIGKILL);
}

// When `create` exits, the engine's monitor adopts both the guard and us. Nobody would ever
// collect a run that outlived it.
void Watch::follow_engine() {
  if (target_.creator_stays || adopter_) {
    end_run();
    return;
  }
  adopter_ = sys::try_open_pidfd(::getppid());
  // EINVAL: the adopter is in a PID namespace above ours.
  if (!adopter_ && errno != ESRCH && errno != EINVAL) {
    sys::fail_with(errno, "watch the engine");
  }
  engine_ = adopter_.get();
}

void Watch::end_run() {
  ending_ = true;
  // The first process's end is not enough: a tracer can hide it from the guard, and work on. The
  // guard reaches all at once, but must wait its turn among them, so the cgroup's list comes first.
  target_.cgroup.kill_all_but(target_.guard_pid);
  target_.session.tell(messages::Link::kKillAll);
  target_.session.kill();
  // A paused guard could not clear up, and on cgroup v1 a paused process does not even die.
  if (!ended_at_ && target_.cgroup.frozen()) {
    target_.cgroup.thaw();
  }
}

policy::Lowered Watch::lowered_limits(const cgroup::Limits& set) const {
  const policy::Limits& planned = limits_;
  policy::Lowered lowered;
  // The kernel rounds down to a page.
  if (planned["memory"] && set.memory &&
      *set.memory + static_cast<uint64_t>(::sysconf(_SC_PAGESIZE)) <= *planned["memory"]) {
    lowered["memory"] = set.memory;
  }
  if (planned["pids"] && set.pids > 0U && set.pids <= planned["pids"]) {
    lowered["pids"] = set.pids.value_or(1) - 1;  // less the guard
  }
  return lowered;
}

void Watch::note_limit(policy::Limit limit) {
  const std::string_view name = limit.row->name;
  if (!sys::contains(result_.limits_hit, name)) {
    result_.limits_hit.emplace_back(name);
  }
  if (!result_.breach && limit.row->ends_run) {
    result_.breach = {std::string(name), fmt::format("the run was ended by its {} limit of {}",
                                                     name, limits_.text(limit))};
    if (const auto bytes =
            name == "memory" ? lowered_limits(target_.cgroup.limits())[limit] : std::nullopt) {
      result_.breach->message += ", which the engine lowered to " + sys::format_size(*bytes);
    }
  }
}

sys::Deadline Watch::end_of_time() const {
  const auto after = [&](const std::optional<sys::Duration>& span) {
    return span ? sys::Deadline(target_.created + *span) : sys::Deadline();
  };
  sys::Deadline end = after(limits_.time("wall"));
  for (const plan::Grant& grant : target_.plan.grants) {
    end = sys::sooner(end, after(grant.ttl));
  }
  return end;
}

// An agent that prints nothing may still be talking to its model.
sys::Clock::time_point Watch::last_activity() const {
  const sys::Clock::time_point streams = target_.activity.last();
  return std::max(streams, target_.egress.last_traffic().value_or(streams));
}

sys::Deadline Watch::check_time(sys::Clock::time_point now) {
  const policy::Limits& limits = limits_;
  const sys::Deadline end = end_of_time();
  if (end && now >= *end) {
    for (const plan::Grant& grant : target_.plan.grants) {
      if (!result_.breach && grant.ttl && target_.created + *grant.ttl == *end) {
        result_.breach = {std::string(receipt::Outcome::kTtl),
                          fmt::format("the run was ended by the ttl of grant {}, {}",
                                      sys::quoted(grant.alias), sys::format_duration(*grant.ttl))};
      }
    }
    if (limits.time("wall") && now >= target_.created + *limits.time("wall")) {
      note_limit("wall");
    }
  }
  if (!limits.time("idle") || !running_ || ended_at_) {
    return end;
  }
  if (now >= last_activity() + *limits.time("idle")) {
    if (target_.cgroup.frozen()) {
      target_.activity.note();
    } else {
      note_limit("idle");
    }
  }
  return sys::sooner(end, last_activity() + *limits.time("idle"));
}

sys::Deadline Watch::check_cpu(sys::Clock::time_point now) {
  const auto limit = limits_.time("cpu");
  const auto used = limit ? target_.cgroup.usage().cpu_time : std::nullopt;
  if (!limit || !used) {
    return {};
  }
  cpu_used_ = in_milliseconds(*used);
  if (*used >= *limit) {
    note_limit("cpu");
  }
  // Not even every CPU at once could spend the rest sooner.
  const long cpus = std::max(::sysconf(_SC_NPROCESSORS_CONF), 1L);
  return now + std::max<sys::Clock::duration>((*limit - *used) / cpus, kShortestPause);
}

sys::Deadline Watch::check_memory(sys::Clock::time_point now) {
  if (oom_ && oom_->take()) {
    oom_suspected_until_ = now + kTimeToCountOom;
  }
  const bool suspected = oom_suspected_until_ && now < *oom_suspected_until_;
  if (oom_ && (suspected || ended_at_) && target_.cgroup.oom_kills() > 0) {
    note_limit("memory");
  }
  return suspected ? sys::Deadline(now + kShortestPause) : sys::Deadline();
}

sys::Deadline Watch::check_disk(sys::Clock::time_point now) {
  const layout::Disk::Use use = disk_.sample(/*is_last=*/ended_at_.has_value());
  disk_used_ = use.bytes;
  if (use.full) {
    note_limit("disk");
  }
  if (use.overdrawn && !ended_at_ && !result_.breach) {
    result_.breach = {"disk", "the run was ended by its disk limit of " + limits_.text("disk")};
  }
  const auto pause = disk_.pause();
  return pause ? sys::Deadline(now + *pause) : sys::Deadline();
}

// A run that another limit has ended is expected to leave a reply unread.
void Watch::check_tokens(const receipt::Spending& spending) {
  const std::optional<uint64_t> limit = limits_["tokens"];
  if (!limit || !target_.plan.counts_tokens()) {
    return;
  }
  tokens_used_ = spending.tokens;
  if (spending.tokens > *limit) {
    note_limit("tokens");
  } else if (spending.unknown > 0 && !result_.breach) {
    note_limit("tokens");
    result_.breach.value().message += ", since the usage of a request could not be read";
  }
}

sys::Deadline Watch::inspect() {
  const sys::Clock::time_point now = ended_at_.value_or(sys::Clock::now());
  sys::Deadline next = check_memory(now);
  if (target_.counter.overflowed()) {
    note_limit("output");
  }
  next = sys::sooner(next, check_cpu(now));
  next = sys::sooner(next, check_time(now));
  if (running_) {
    check_tokens(target_.broker.spending());
    next = sys::sooner(next, check_disk(now));
  }
  if (result_.breach && !ending_) {
    end_run();
  }
  if (warnings_ && running_ && !ending_ && !ended_at_) {
    next = sys::sooner(next, warnings_->check(foreseeable(now), now));
  }
  return next;
}

bool Watch::is_called_off() const {
  return sys::first_readable({stop_signals_.get(), engine_}, sys::Clock::now()) >= 0;
}

const plan::Grant* Watch::first_to_lapse() const {
  const plan::Grant* first = nullptr;
  for (const plan::Grant& grant : target_.plan.grants) {
    first = grant.ttl && (first == nullptr || grant.ttl < first->ttl) ? &grant : first;
  }
  return first;
}

// Of the wall limit and a ttl, only the earlier can end the run.
std::vector<messages::Gauge> Watch::foreseeable(sys::Clock::time_point now) const {
  messages::Gauge time{"wall", in_milliseconds(now - target_.created), limits_["wall"]};
  if (const plan::Grant* grant = first_to_lapse(); grant != nullptr && grant->ttl) {
    if (const uint64_t ttl = in_milliseconds(*grant->ttl); ttl <= time.limit.value_or(ttl)) {
      time = {std::string(receipt::Outcome::kTtl), time.used, ttl};
    }
  }
  return {time,
          {"idle", in_milliseconds(now - std::min(last_activity(), now)), limits_["idle"]},
          {"cpu", cpu_used_, limits_["cpu"]},
          {"disk", disk_used_, limits_["disk"]},
          {"output", target_.counter.admitted(), limits_["output"]},
          {"tokens", tokens_used_, limits_["tokens"]}};
}

std::vector<messages::Gauge> Watch::gauges(std::optional<uint64_t> tokens) {
  const cgroup::Usage used = target_.cgroup.usage();
  const std::scoped_lock lock(mutex_);
  cpu_used_ = used.cpu_time ? std::optional(in_milliseconds(*used.cpu_time)) : std::nullopt;
  tokens_used_ = tokens;
  if (!ended_at_) {
    disk_used_ = target_.disk.use(/*wait=*/false).bytes;
  }
  std::vector<messages::Gauge> all = foreseeable(ended_at_.value_or(sys::Clock::now()));
  all.push_back({"memory", used.peak_memory, limits_["memory"]});
  all.push_back({"pids", used.peak_pids > 0U ? std::optional(*used.peak_pids - 1) : std::nullopt,
                 limits_["pids"]});
  return all;
}

sys::Duration Watch::extended_wall(sys::Duration more) {
  const std::scoped_lock lock(mutex_);
  const auto wall = limits_.time("wall");
  if (ending_ || !wall) {
    sys::fail("it has {}", ending_ ? "ended" : "no wall limit");
  }
  if (const plan::Grant* grant = first_to_lapse();
      grant != nullptr && grant->ttl && *wall + more > *grant->ttl) {
    sys::fail(
        "the ttl of grant {} ends it after {}, so its wall limit of {} can grow by {}",
        sys::quoted(grant->alias), sys::format_duration(*grant->ttl), sys::format_duration(*wall),
        *grant->ttl > *wall ? sys::format_duration(*grant->ttl - *wall) + " at most" : "nothing");
  }
  // As long as a policy's may be.
  return sys::parse_duration(sys::format_duration(*wall + more));
}

void Watch::set_wall(sys::Duration limit) {
  const std::scoped_lock lock(mutex_);
  if (ending_ || ended_at_) {
    sys::fail("it has ended meanwhile");
  }
  limits_["wall"] = in_milliseconds(limit);
  stirred_.raise();
}

WatchResult Watch::conclude() {
  stop();
  const std::scoped_lock lock(mutex_);
  inspect();
  const cgroup::Usage used = target_.cgroup.usage();
  if (limits_["pids"] && used.refused_forks > 0U) {
    note_limit("pids");
  }
  policy::Usage& usage = result_.usage;
  usage["wall"] = in_milliseconds(ended_at_.value_or(sys::Clock::now()) - target_.created);
  usage["cpu"] = used.cpu_time ? std::optional(in_milliseconds(*used.cpu_time)) : std::nullopt;
  usage["memory"] = used.peak_memory;
  if (used.peak_pids > 0U) {
    usage["pids"] = *used.peak_pids - 1;  // less the guard
  }
  usage["disk"] = disk_.peak();
  usage["output"] = target_.counter.admitted();
  if (limits_["memory"] || limits_["pids"]) {
    result_.lowered = lowered_limits(runtime::lowest_limits(target_.entry, target_.cgroup));
  }
  return result_;
}

WatchResult Watch::conclude_tokens(const std::optional<std::vector<receipt::ModelUse>>& models) {
  const std::scoped_lock lock(mutex_);
  if (!running_ || !limits_["tokens"] || !target_.plan.counts_tokens()) {
    return result_;
  }
  check_tokens(target_.broker.spending());
  const auto last = receipt::Spending::of(json::or_default(models));
  check_tokens({last.tokens, models ? 0U : 1U});
  // A reply that the run's end cut off has not ended the run, but may have passed the limit.
  if (last.unknown > 0 && !result_.breach) {
    result_.limits_hit.emplace_back("tokens");
  }
  return result_;
}

}  // namespace runwax::supervisor
