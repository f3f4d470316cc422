#include "supervisor.hpp"

#include <sys/file.h>
#include <sys/prctl.h>

#include <csignal>

#include "attestation.hpp"
#include "door.hpp"
#include "nesting.hpp"
#include "runwax/policy/codes.hpp"
#include "runwax/receipt/journal.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/socket.hpp"
#include "watch.hpp"

namespace runwax::planned {
namespace {

using launch::Signal;

constexpr std::chrono::seconds kTimeToClearUp{10};

// What must be opened while `create` is still there.
struct Handles {
  sys::Fd lock;
  sys::Fd creator;  // pidfds
  sys::Fd guard;
  sys::Fd door;  // empty unless the plan allows exec
  sys::Fd ready;
};

// It is never destroyed: the process exits from within it.
class Supervisor {
 public:
  Supervisor(Charge& charge, Handles& handles)
      : charge_(charge),
        handles_(handles),
        open_run_(open_run(charge)),
        oci_state_(charge.container.oci_state(runtime::Status::kRunning, charge.guard)),
        meter_(charge.terms.limits.output),
        secret_texts_(charge.secrets),
        session_(meet_guard(charge, meter_, secret_texts_)),
        watch_({.terms = charge.terms,
                .cgroup = charge.cgroup,
                .disk = charge.disk,
                .meter = meter_,
                .activity = session_.relay().activity(),
                .egress = charge.egress,
                .created = charge.created,
                .session = session_,
                .guard_pid = charge.guard,
                .guard = handles.guard.get(),
                .creator = handles.creator.get(),
                .creator_stays = charge.foreground}) {}

  [[noreturn]] void see_through() {
    charge_.egress.start();
    if (session_.await(Word::kHeld)) {
      attest_and_release();
    }
    hook_.dismiss();
    session_.await(Word::kEnded);
    watch_.stop();
    const bool emptied = await_empty_container();
    if (doorkeeper_) {
      doorkeeper_->close();
    }
    session_.relay().stop();
    const Verdict verdict = watch_.conclude();
    traffic_ = charge_.egress.finish(verdict.breach.has_value(), charge_.secrets);
    tell_user(verdict.failure);
    tell_user(session_.guards_failure());
    const int exit_code = account(verdict, emptied);
    clear_disk();
    if (accounted_) {
      ::unlinkat(charge_.container.entry().fd(), runtime::kSupervisorLock, 0);
    }
    is_delivering_ = true;
    session_.deliver(note_, verdict.breach ? Clock::now() : watch_.end_of_time());
    if (refusal_) {
      session_.tell(Word::kRefuse, 0, refusal_->what());
    }
    session_.tell(Word::kExit, exit_code);
    if (!emptied && first_readable({handles_.guard.get()}, Clock::now() + kTimeToClearUp) < 0) {
      sys::send_signal(handles_.guard.get(), SIGKILL);
    }
    ::_exit(0);
  }

  void give_up(const std::string& cause) {
    sys::log_error(cause);
    session_.kill();
    session_.relay().stop();
    if (!is_delivering_) {
      session_.deliver(note_ + cause, Clock::now());
    }
    session_.tell(Word::kRefuse, 0, cause);
  }

 private:
  static receipt::OpenRun open_run(const Charge& charge) {
    receipt::check_signing(charge.directories);
    receipt::sign_lost(charge.directories);
    return {charge.directories.data, charge.run.id};
  }

  static Session meet_guard(Charge& charge, Meter& meter, const SecretTexts& secrets) {
    Session session(std::move(charge.link));
    if (!session.await(Word::kBorn)) {
      sys::fail("the container's process died while it was set up");
    }
    session.carry(std::move(charge.streams), meter, secrets);
    return session;
  }

  [[nodiscard]] receipt::Stage stage() const {
    return receipt::stage_of(charge_.directories.data, charge_.run.id);
  }

  void attest() {
    policy::require_unexpired(charge_.terms.expires);
    charge_.egress.await_ready();
    const auto shelter = [this](pid_t held) {
      shelter_limits(charge_.terms, charge_.cgroup, held);
    };
    shelter(session_.pid());
    hook_.attest(oci_state_, json::object({{"boundary", charge_.expected_boundary},
                                           {"process", session_.complete(charge_.expected_process)},
                                           {"start", charge_.expected_start}}));
    if (stage() != receipt::Stage::kStarted) {
      sys::fail("the journal has no start receipt");
    }
    if (handles_.door) {
      doorkeeper_.emplace(
          std::move(handles_.door),
          Boundary::of(session_.pid(), charge_.ruleset, secret_variables(charge_.secrets)),
          oci_state_, charge_.expected_boundary, meter_, secret_texts_, shelter);
    }
  }

  void attest_and_release() {
    try {
      attest();
      if (watch_.begin()) {
        session_.release(charge_.terms.stdin_strategy);
      }
      return;
    } catch (const policy::Refusal& refusal) {
      refusal_ = refusal;
    } catch (const sys::Error& error) {
      refusal_.emplace(policy::code::kHookFailed, error.what(), "run `runwax doctor`",
                       "the start could not be attested");
    }
    session_.kill();
  }

  bool await_empty_container() {
    const Clock::time_point deadline = Clock::now() + kTimeToClearUp;
    // The kernel lets PID 1 end only after every other process of its namespace.
    return session_.await(Word::kEmptied, deadline) ||
           (session_.guard_is_gone() && first_readable({handles_.guard.get()}, deadline) >= 0);
  }

  // With the guard, the kernel killed the workload.
  [[nodiscard]] sys::ExitStatus status() const {
    return session_.status().value_or(sys::ExitStatus{SIGKILL});
  }

  void tell_user(std::string_view line) { note_.append(line).append("\n"); }

  void clear_disk() {
    try {
      charge_.disk.clear();
    } catch (const sys::Error& error) {
      tell_user(fmt::format("the run's files are left for `runwax prune`: {}", error.what()));
    }
  }

  // Signs the run's last receipt, and gives the exit code.
  int account(const Verdict& verdict, bool emptied) {
    int exit_code = kExitUnaccounted;
    try {
      exit_code =
          stage() == receipt::Stage::kStarted ? sign_exit(verdict, emptied) : sign_refusal(verdict);
      open_run_.close(charge_.directories.data);
      accounted_ = true;
    } catch (const std::exception& error) {
      // The run stays open, and a later verb signs `lost`.
      tell_user(fmt::format("the run's last receipt could not be signed: {}", error.what()));
      if (refusal_) {
        exit_code = kExitRefused;
      }
    }
    return exit_code;
  }

  int sign_refusal(const Verdict& verdict) {
    const int exit_code = verdict.breach ? kExitLimit
                          : refusal_     ? kExitRefused
                                         : status().shell_code();
    if (verdict.breach) {
      tell_user(verdict.breach->message);
      refusal_.emplace(policy::code::kNotStarted, verdict.breach->message + " before it began",
                       "start it sooner, or raise that bound");
    } else if (!refusal_) {
      refusal_.emplace(policy::code::kNotStarted,
                       fmt::format("the container ended ({}) before its program was executed",
                                   status().describe()),
                       "see its stderr, unless it was removed on purpose");
    }
    receipt::append_refusal(charge_.directories, charge_.run, *refusal_, charge_.config_digest);
    return exit_code;
  }

  bool store_changes(Grants::Changes& stored) {
    try {
      charge_.grants.store_changes(charge_.directories.data, charge_.run.id, charge_.secrets,
                                   stored);
      return true;
    } catch (const std::exception& error) {
      tell_user(fmt::format("the run's changes could not be stored: {}", error.what()));
      return false;
    }
  }

  int sign_exit(const Verdict& verdict, bool emptied) {
    if (verdict.breach) {
      tell_user(verdict.breach->message);
    }
    if (!emptied) {
      tell_user("processes of the run did not end when they were killed");
    }
    Grants::Changes changes;
    const bool clean = store_changes(changes) && emptied;
    std::string cause = status().signal() ? "signaled" : "exited";
    if (verdict.breach || !clean) {
      cause = verdict.breach ? verdict.breach->cause : "cleanup_failed";
    }
    json::Value outcome = json::object({{"cause", cause},
                                        {"exit_code", status().code()},
                                        {"signal", status().signal()},
                                        {"limits_hit", json::array(verdict.limits_hit)}});
    if (const auto signal = session_.interruption(); signal && status().code()) {
      outcome.add("interrupted_by", *signal);
    }
    const digest::Digest process = charge_.process_digest.finish(session_.relay().input_digest());
    json::Value fields = json::object({{"outcome", outcome},
                                       {"process", process.text()},
                                       {"usage", verdict.usage},
                                       {"lowered", verdict.lowered},
                                       {"egress", traffic_},
                                       {"changes", changes.description}});
    if (charge_.image_stamps.conclude_changed()) {
      tell_user("the image's files were changed from outside after they were measured");
      fields.add("image_changed", true);
    }
    receipt::append(charge_.directories, charge_.run, receipt::Event::kExit, fields,
                    changes.subjects);
    if (!clean) {
      return kExitUnaccounted;
    }
    return verdict.breach ? kExitLimit : status().shell_code();
  }

  Charge& charge_;
  Handles& handles_;
  ReceiptHook hook_;
  receipt::OpenRun open_run_;
  json::Value oci_state_;
  Meter meter_;
  SecretTexts secret_texts_;
  Session session_;
  Watch watch_;
  std::optional<Doorkeeper> doorkeeper_;
  std::optional<policy::Refusal> refusal_;
  bool accounted_ = false;
  json::Value traffic_;
  std::string note_;  // for the run's stderr
  bool is_delivering_ = false;
};

// Engines wait for the end of every pipe that they gave to `create`, and unmount the rootfs.
void leave_creator(Charge& charge, const Handles& handles) {
  std::vector<int> kept{charge.directories.config.fd(),
                        charge.directories.data.fd(),
                        charge.container.entry().fd(),
                        charge.ruleset,
                        charge.link.get(),
                        charge.egress.descriptor(),
                        charge.image_stamps.descriptor(),
                        handles.lock.get(),
                        handles.creator.get(),
                        handles.guard.get(),
                        handles.door.get(),
                        handles.ready.get()};
  for (const std::vector<int>& more :
       {charge.streams.descriptors(), charge.disk.descriptors(), charge.grants.descriptors()}) {
    kept.insert(kept.end(), more.begin(), more.end());
  }
  // The entry's lock belongs to its descriptor, so ours must be another.
  const int entry = charge.container.entry().fd();
  sys::check(::dup3(sys::open_directory(entry, ".").get(), entry, O_CLOEXEC), "reopen the state");
  sys::close_all_except(STDERR_FILENO + 1, kept);
  const sys::Fd null = sys::open_file(AT_FDCWD, "/dev/null", O_RDWR);
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    sys::install_fd(null.get(), stream);
  }
  sigset_t all;
  sigfillset(&all);
  sys::check(::sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
  sys::check(::setsid(), "start a session");
  sys::check(::chdir("/"), "leave the working directory");
  sys::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
  ::prctl(PR_SET_NAME, "runwax-watch");
}

int supervise(Charge& charge, Handles& handles) {
  std::optional<Supervisor> supervisor;
  try {
    leave_creator(charge, handles);
    supervisor.emplace(charge, handles);
    sys::send_message(handles.ready.get(), Signal::kReady);
  } catch (const std::exception& error) {
    sys::send_message(handles.ready.get(), Signal::kError, 0, error.what());
    ::_exit(1);
  }
  handles.ready.reset();
  try {
    supervisor->see_through();
  } catch (const std::exception& error) {
    // The guard ends the container when the link closes, and a later verb signs `lost`.
    supervisor->give_up(fmt::format("the run's supervisor failed: {}", error.what()));
  }
  ::_exit(1);
}

}  // namespace

void start_supervisor(Charge charge) {
  const state::Entry& entry = charge.container.entry();
  auto [ours, theirs] = sys::make_socket_pair();
  Handles handles{sys::open_file(entry.fd(), runtime::kSupervisorLock, O_RDWR),
                  sys::open_pidfd(::getpid()), sys::open_pidfd(charge.guard),
                  charge.terms.allow.exec ? make_door(entry) : sys::Fd(), std::move(theirs)};
  sys::check(::flock(handles.lock.get(), LOCK_EX), "lock {}", runtime::kSupervisorLock);
  const pid_t supervisor = sys::fork_child([&] { return supervise(charge, handles); });
  handles = {};
  const auto answer = sys::receive_message<Signal>(ours.get());
  if (!answer || answer->kind != Signal::kReady) {
    const sys::ExitStatus status = sys::wait_for_child(supervisor);
    throw sys::Error(answer ? answer->text : "the supervisor died: " + status.describe());
  }
}

}  // namespace runwax::planned
