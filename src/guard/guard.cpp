#include "runwax/guard/guard.hpp"

#include <linux/capability.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>

#include "oom_margin.hpp"
#include "runwax/init/init.hpp"
#include "runwax/messages/link.hpp"
#include "runwax/runtime/id_maps.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/message.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/socket.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/waiting.hpp"

namespace runwax::guard {
namespace {

using launch::Signal;

constexpr int kSweepPauseMs = 2;
constexpr int kPatienceForEngineMs = 1000;
constexpr std::array<int, 4> kStopRequests{SIGTERM, SIGINT, SIGHUP, SIGQUIT};
constexpr int kExecStop = SIGTRAP | (PTRACE_EVENT_EXEC << 8);

long trace(__ptrace_request request, pid_t process, long data) {
  return ::ptrace(request, process, nullptr, data);
}

// A stopped process that is neither resumed nor killed would be waited for without end.
void require_unless_gone(long result, std::string_view what) {
  if (result < 0 && errno != ESRCH) {
    sys::fail_with(errno, "{}", what);
  }
}

void send_last_words(int fd, auto kind, const std::string& text) noexcept {
  try {
    sys::send_message(fd, kind, 0, text);
  } catch (const sys::Error&) {
    return;  // nobody listens
  }
}

// Forwards signals, reaps, and does what the supervisor says. It decides nothing, so a workload
// that could harm it would gain nothing.
class Guard {
 public:
  Guard(const GuardPost& post, pid_t workload, int report)
      : post_(post), workload_(workload), report_(report) {}

  [[noreturn]] void serve(int signals) {
    while (true) {
      std::array<pollfd, 2> watched{{{post_.link, POLLIN, 0}, {signals, POLLIN, 0}}};
      ::poll(watched.data(), watched.size(), sweeping_ ? kSweepPauseMs : -1);
      if (watched[0].revents != 0) {
        obey();
      }
      if (watched[1].revents != 0) {
        forward_signal(signals);
      }
      reap();
      if (sweeping_) {
        sweep();
      }
    }
  }

  [[noreturn]] void give_up(const std::string& cause) const {
    signal_workload(SIGKILL);
    send_last_words(report_.get(), Signal::kError, cause);
    send_last_words(post_.link, messages::Link::kFailed, cause);
    ::_exit(messages::kExitUnaccounted);
  }

 private:
  [[noreturn]] void leave(int exit_code) const {
    signal_workload(SIGKILL);
    ::_exit(exit_code);
  }

  void signal_workload(int signal) const {
    if (workload_ != 0) {
      ::kill(workload_, signal);
    }
  }

  // Before the release, it is `start` that says so.
  void announce_loss() const {
    signal_workload(SIGKILL);
    pollfd errors{post_.errors, POLLOUT, 0};
    if (released_ && !supervisor_has_spoken_ && post_.errors >= 0 &&
        ::poll(&errors, 1, kPatienceForEngineMs) > 0) {
      [[maybe_unused]] const ssize_t written =
          ::write(post_.errors, post_.last_words.data(), post_.last_words.size());
    }
  }

  void obey() {
    const auto order = sys::receive_message<messages::Link>(post_.link);
    if (!order) {
      announce_loss();
      leave(messages::kExitUnaccounted);
    }
    if (order->kind == messages::Link::kKillAll) {
      require_unless_gone(::kill(-1, SIGKILL), "end the run's processes");
      return;
    }
    if (order->kind == messages::Link::kLeaveIfAsked) {
      leaves_if_asked_ = true;
      return;
    }
    if (order->kind == messages::Link::kRelease) {
      release();
    }
    supervisor_has_spoken_ = order->kind == messages::Link::kRefuse;
    // Silence tells the starter that we, or the supervisor, died before there was a receipt.
    if (report_ && starter_listens()) {
      sys::send_message(report_.get(),
                        order->kind == messages::Link::kRefuse ? Signal::kError : Signal::kReady, 0,
                        order->text);
    }
    report_.reset();
    if (order->kind == messages::Link::kExit) {
      leave(static_cast<int>(order->value));
    }
  }

  [[nodiscard]] bool starter_listens() const {
    pollfd report{report_.get(), 0, 0};
    return sys::check(::poll(&report, 1, 0), "look for `start`") == 0;
  }

  // An engine whose `start` has died takes the container for failed, so it must not run.
  void release() {
    if (workload_ != 0) {
      require_unless_gone(
          starter_listens() ? trace(PTRACE_DETACH, workload_, 0) : ::kill(workload_, SIGKILL),
          "release the workload");
    }
    released_ = true;
  }

  void forward_signal(int signals) {
    signalfd_siginfo info{};
    sys::check(::read(signals, &info, sizeof info), "read a signal");
    const auto signal = static_cast<int>(info.ssi_signo);
    if (leaves_if_asked_ && sys::contains(kStopRequests, signal)) {
      leave(messages::kExitUnaccounted);
    }
    // Whoever sent it: the kernel merges its own into one that the engine has passed on.
    const bool resized = signal == SIGWINCH && post_.terminal >= 0;
    if (resized) {
      sys::send_message(post_.link, messages::Link::kResized);
    }
    // Seldom, or a workload that signals us could fill the link.
    if (sys::contains(kStopRequests, signal) && sys::Clock::now() >= next_report_) {
      next_report_ = sys::Clock::now() + std::chrono::seconds(1);
      sys::send_message(post_.link, messages::Link::kInterrupted, signal);
    }
    if (signal != SIGCHLD && (!resized || info.ssi_code != SI_KERNEL)) {
      signal_workload(signal);
    }
  }

  void handle_stop(pid_t process, int status) const {
    if (process != workload_ || released_) {
      // It has made us its tracer unasked.
      trace(PTRACE_DETACH, process, WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status));
    } else if (status >> 8 == kExecStop) {
      sys::send_message(post_.link, messages::Link::kHeld);
    } else {
      require_unless_gone(trace(PTRACE_CONT, process, WSTOPSIG(status)), "resume the workload");
    }
  }

  void reap() {
    int status = 0;
    pid_t process = 0;
    while ((process = ::waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
      if (WIFSTOPPED(status)) {
        handle_stop(process, status);
      } else if (process == workload_) {
        workload_ = 0;
        sweeping_ = post_.first;
        sys::send_message(post_.link, messages::Link::kEnded, status);
      }
    }
    if (process < 0 && errno != ECHILD) {
      sys::fail_with(errno, "wait for the workload");
    }
  }

  // Repeated, because a process of `exec` is not our child, and its end raises no signal here.
  void sweep() {
    if (::kill(-1, SIGKILL) < 0 && errno == ESRCH) {
      sweeping_ = false;
      sys::send_message(post_.link, messages::Link::kEmptied);
    }
  }

  GuardPost post_;
  pid_t workload_;
  sys::Fd report_;
  bool released_ = false;
  bool sweeping_ = false;
  sys::Clock::time_point next_report_;  // of a request to stop
  bool leaves_if_asked_ = false;
  bool supervisor_has_spoken_ = false;  // it has given up, and told the user why
};

void await_partner(int partner) {
  if (!sys::receive_message<Signal>(partner)) {
    sys::fail("the guard has gone");
  }
}

void become_workload(int guard) {
  await_partner(guard);
  sys::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
  sys::check(trace(PTRACE_TRACEME, 0, 0),
             "ask to be held at exec, which another tracer or kernel.yama.ptrace_scope=3 prevents");
  sys::check(::kill(::getpid(), SIGSTOP), "stop for the guard");
  // Only from then on does the guard's death kill us.
  await_partner(guard);
}

// The nested namespace changes no id. It is there to lock the mounts, and to leave the workload's
// capabilities without power over the other namespaces.
void mirror_id_maps(int procfs, pid_t child) {
  for (const char* file : {"uid_map", "gid_map"}) {
    auto map = runtime::parse_id_map(sys::read_file(procfs, fmt::format("self/{}", file)));
    for (spec::IdMapping& range : map) {
      range.host_id = range.container_id;
    }
    sys::write_control(procfs, fmt::format("{}/{}", child, file), runtime::format_id_map(map));
  }
}

// False if the child gave up instead, and has told the runtime why.
bool take_hold(pid_t workload) {
  siginfo_t stop{};
  sys::check(
      sys::retry([&] { return ::waitid(P_PID, workload, &stop, WEXITED | WSTOPPED | WNOWAIT); }),
      "wait for the workload");
  if (stop.si_code != CLD_TRAPPED) {
    return false;
  }
  sys::check(trace(PTRACE_SETOPTIONS, workload, PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL),
             "hold the workload");
  sys::check(trace(PTRACE_CONT, workload, 0), "let the workload be set up");
  return true;
}

// `podman cp` joins the mount namespace of the process in the pid file, and what it wrote there
// would pass for the workload's work. The workload has its own copy of the mounts by now.
void make_own_mounts_read_only() {
  sys::with_context("make the guard's mounts read-only", [] {
    sys::change_mount(sys::open_file(AT_FDCWD, "/", O_PATH).get(), {.set = MOUNT_ATTR_RDONLY},
                      sys::Depth::kRecursive);
  });
}

void prepare_guard(const GuardPost& post, pid_t workload, int partner, int procfs) {
  const sys::Fd pidfd = sys::open_pidfd(workload);
  if (post.first) {
    mirror_id_maps(procfs, sys::pid_of(procfs, pidfd.get()));
    sys::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
    make_own_mounts_read_only();
    // Engines plug their network into the namespace of the process in the pid file.
    sys::check(::unshare(CLONE_NEWNET), "leave the workload's network namespace");
  }
  sys::check(::setsid(), "start a session");
  if (post.terminal >= 0) {
    sys::check(::ioctl(post.terminal, TIOCSCTTY, 0), "take the engine's terminal");
  }
  sys::send_message(post.link, messages::Link::kBorn, 0, {}, std::array{pidfd.get()});
  sys::send_message(partner, Signal::kProceed);
  const bool is_held = take_hold(workload);
  // No sooner: a tracer must begin with every capability of its tracee.
  constexpr spec::CapabilitySet kToSignal = spec::CapabilitySet{1} << CAP_KILL;
  init::set_capabilities({.effective = kToSignal, .permitted = kToSignal});
  if (is_held) {
    sys::send_message(partner, Signal::kProceed);
  }
}

[[noreturn]] void stand_guard(const GuardPost& post, pid_t workload, int report,
                              const sigset_t& signals) {
  Guard guard(post, workload, report);
  try {
    sys::close_all_except(0, std::array{post.link, report, post.errors});
    sys::check(::chdir("/"), "leave the working directory");
    guard.serve(sys::check(::signalfd(-1, &signals, 0), "watch signals"));
  } catch (const std::exception& error) {
    guard.give_up(fmt::format("the guard failed: {}", error.what()));
  }
}

void split(const GuardPost& post, const launch::Descriptors& descriptors) {
  sigset_t all;
  sigfillset(&all);
  sys::check(::sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
  auto [ours, theirs] = sys::make_socket_pair();
  if (post.first) {
    // Or the child's id maps would belong to the host's root. Nothing else is in the container yet.
    sys::check(::prctl(PR_SET_DUMPABLE, 1), "become dumpable");
  }
  std::optional<OomMargin> margin(std::in_place, descriptors.procfs, post.memory_limit);
  const pid_t workload = sys::with_context("make the workload's user and mount namespaces", [&] {
    return sys::clone_process(post.first ? CLONE_NEWUSER | CLONE_NEWNS : 0);
  });
  if (workload == 0) {
    margin.reset();
    ours.reset();
    become_workload(theirs.get());
    return;
  }
  theirs.reset();
  margin->lower_guard();
  margin.reset();
  prepare_guard(post, workload, ours.get(), descriptors.procfs);
  stand_guard(post, workload, descriptors.report, all);
}

}  // namespace

launch::Call split_off_guard(GuardPost post) {
  return {[post = std::move(post)](const launch::Descriptors& descriptors) {
    split(post, descriptors);
  }};
}

}  // namespace runwax::guard
