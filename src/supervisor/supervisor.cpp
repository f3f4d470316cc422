#include "runwax/supervisor/supervisor.hpp"

#include <malloc.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <future>
#include <thread>

#include "desk.hpp"
#include "drain.hpp"
#include "hook_call.hpp"
#include "last_signature.hpp"
#include "refusal_news.hpp"
#include "runwax/plan/advice.hpp"
#include "runwax/receipt/journal.hpp"
#include "runwax/receipt/key_files.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/supervisor/exec_socket.hpp"

#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/socket.hpp"
#include "saver.hpp"
#include "watch.hpp"

namespace runwax::supervisor {
namespace {

using launch::Signal;

constexpr std::chrono::seconds kTimeToClearUp{10};
constexpr std::chrono::seconds kPauseForDisk{1};
constexpr std::chrono::seconds kUntilStoringIsSlow{1};
constexpr uint64_t kBytesWorthLastSave = uint64_t{32} << 20;

// What must be opened while `create` is still there.
struct Handles {
  sys::Fd lock;
  sys::Fd creator;  // pidfds
  sys::Fd guard;
  sys::Fd listener;  // empty unless the plan allows exec
  sys::Fd ready;
};

// It is never destroyed: the process exits from within it.
class Supervisor {
 public:
  Supervisor(Handover& handover, Handles& handles)
      : handover_(handover),
        handles_(handles),
        collector_(handover.grants.start_collector(handover.home, handover.secrets)),
        open_run_(open_run(handover)),
        oci_state_(handover.container.oci_state(runtime::Status::kRunning, handover.guard)),
        counter_(handover.plan.limits["output"]),
        secret_texts_(handover.secrets),
        session_(meet_guard()),
        watch_({.plan = handover.plan,
                .entry = handover.container.entry(),
                .cgroup = handover.cgroup,
                .disk = handover.disk,
                .counter = counter_,
                .activity = session_.pump().activity(),
                .egress = handover.egress,
                .broker = handover.broker,
                .created = handover.created,
                .session = session_,
                .guard_pid = handover.guard,
                .guard = handles.guard.get(),
                .creator = handles.creator.get(),
                .creator_stays = handover.foreground,
                .notices = session_.pump().notices(),
                .run_id = handover.expected_boundary.run.id}),
        desk_({handover.directories, handover.expected_boundary.run, handover.egress, watch_,
               session_.pump().notices()}) {}

  void await_collector() { collector_.await_ready(); }

  [[noreturn]] void run_to_end() {
    if (session_.await(messages::Link::kHeld)) {
      attest_and_release();
    }
    hook_.dismiss();
    session_.await(messages::Link::kEnded);
    watch_.stop();
    desk_.refuse_amendments();
    const bool emptied = await_empty_container();
    if (exec_server_) {
      exec_server_->close();
    }
    session_.pump().stop();
    close_network(watch_.conclude());
    const WatchResult result = watch_.conclude_tokens(counts_.models);
    tell_user(result.failure);
    tell_user(session_.guards_failure());
    teller_ = start_teller();
    saver_.reset();
    const int exit_code = account(result, emptied);
    teller_ = {};
    collector_.dismiss();
    clear_disk();
    if (!is_delivering_) {
      end_container(exit_code, accounted_,
                    result.breach ? sys::Clock::now() : watch_.end_of_time());
    }
    handover_.signer.stop();
    if (!emptied &&
        sys::first_readable({handles_.guard.get()}, sys::Clock::now() + kTimeToClearUp) < 0) {
      sys::send_signal(handles_.guard.get(), SIGKILL);
    }
    ::_exit(0);
  }

  void give_up(const std::string& cause) {
    sys::log_error(cause);
    session_.kill();
    session_.pump().stop();
    if (!is_delivering_) {
      session_.deliver(note_ + cause, sys::Clock::now());
    }
    session_.tell(messages::Link::kRefuse, 0, cause);
    handover_.signer.stop();
  }

 private:
  static receipt::OpenRun open_run(const Handover& handover) {
    receipt::check_signing(handover.directories, handover.signer);
    receipt::sign_lost(handover.directories);
    return {handover.directories.data, handover.expected_boundary.run.id};
  }

  // Uses only the members that come before the session.
  Session meet_guard() {
    if (!sys::receive_message<Signal>(handles_.ready.get())) {
      hook_.dismiss();
      open_run_.close(handover_.directories.data);
      sys::fail("the container could not be built");
    }
    Session session(std::move(handover_.link));
    if (!session.await(messages::Link::kBorn)) {
      sys::fail("the container's process died while it was set up");
    }
    handover_.egress.start(handover_.directories, handover_.expected_boundary.run.id);
    session.carry(std::move(handover_.streams), counter_, secret_texts_);
    return session;
  }

  [[nodiscard]] receipt::Stage stage() const {
    return receipt::stage_of(handover_.directories.data, handover_.expected_boundary.run.id);
  }

  void attest() {
    plan::require_unexpired(handover_.plan.expires);
    handover_.egress.await_ready();
    hook_.attest(oci_state_,
                 {handover_.expected_boundary, session_.complete(handover_.expected_process),
                  handover_.expected_start});
    if (stage() != receipt::Stage::kStarted) {
      sys::fail("the journal has no start receipt");
    }
    if (handles_.listener) {
      exec_server_.emplace(std::move(handles_.listener),
                           ExecContext::of(session_.pid(), handover_.ruleset, handover_.variables),
                           oci_state_, handover_.expected_boundary, counter_, secret_texts_);
    }
  }

  void attest_and_release() {
    try {
      attest();
      is_attested_ = true;
      if (watch_.begin()) {
        desk_.open();
        if (Notices* const notices = session_.pump().notices()) {
          refusal_news_.emplace(handover_.expected_boundary.run.id, handover_.plan,
                                handover_.egress, *notices);
        }
        for (const std::string& note : handover_.notes) {
          session_.pump().say(note);
        }
        for (const std::string& note : plan::advise_on_unreached_secrets(handover_.plan)) {
          session_.pump().say(note);
        }
        if (const auto note = handover_.egress.advice_on_names()) {
          session_.pump().say(*note);
        }
        session_.release(handover_.plan.stdin_strategy);
        if (collector_.has_work_to_save()) {
          saver_.emplace(collector_, handover_.disk, handover_.cgroup,
                         [this](const std::string& note) { session_.pump().say(note); });
        }
      }
      return;
    } catch (const Refusal& refusal) {
      refusal_ = refusal;
    } catch (const sys::Error& error) {
      refusal_.emplace(code::kHookFailed, error.what(), "run `runwax doctor`",
                       "the start could not be attested");
    }
    session_.kill();
  }

  bool await_empty_container() {
    const sys::Clock::time_point deadline = sys::Clock::now() + kTimeToClearUp;
    // The kernel lets PID 1 end only after every other process of its namespace.
    return session_.await(messages::Link::kEmptied, deadline) ||
           (session_.guard_is_gone() && sys::first_readable({handles_.guard.get()}, deadline) >= 0);
  }

  // After a limit, the last bytes get no time to go out.
  void close_network(const WatchResult& result) {
    if (refusal_news_) {
      refusal_news_->stop();
    }
    if (!result.breach) {
      bool is_told = session_.pump().notices() == nullptr;
      drain_last_bytes(handover_.egress, watch_.end_of_time(), [&] {
        if (!std::exchange(is_told, true)) {
          session_.pump().say(
              "the run is still sending its last bytes, or reading a model's reply; "
              "Ctrl-C cuts that");
        }
        return session_.is_called_off() || watch_.is_called_off();
      });
    }
    counts_ = handover_.egress.finish();
    desk_.close();
    if (refusal_news_) {
      refusal_news_->conclude(counts_.traffic);
    }
    for (const std::string& line : describe_cuts(counts_.traffic)) {
      tell_user(line);
    }
  }

  // With the guard, the kernel killed the workload.
  [[nodiscard]] sys::ExitStatus status() const {
    return session_.status().value_or(sys::ExitStatus{SIGKILL});
  }

  void tell_user(std::string_view line) { note_.append(line).append("\n"); }

  void end_container(int exit_code, bool is_cared_for, sys::Deadline deadline) {
    if (is_cared_for) {
      ::unlinkat(handover_.container.entry().fd(), runtime::kSupervisorLock, 0);
    }
    is_delivering_ = true;
    session_.deliver(note_, deadline);
    if (refusal_) {
      session_.tell(messages::Link::kRefuse, 0, refusal_->what());
    }
    session_.tell(messages::Link::kExit, exit_code);
  }

  // The container waits with the work, so that it can still end well. Once it is stopped or its
  // time is up, the work waits in this process alone, and the container can be deleted.
  void begin_to_wait(const std::string& words) {
    if (!is_delivering_) {
      session_.pump().say(words);
      session_.tell(messages::Link::kLeaveIfAsked);
    }
  }

  void wait_with_container(sys::Clock::duration pause) {
    const sys::Deadline end = watch_.end_of_time();
    const bool guard_has_ended = sys::first_readable({is_delivering_ ? -1 : handles_.guard.get()},
                                                     sys::Clock::now() + pause) >= 0;
    if (!is_delivering_ && (guard_has_ended || (end && sys::Clock::now() >= *end))) {
      end_container(messages::kExitUnaccounted, /*is_cared_for=*/true, sys::Clock::now());
      handles_.lock.reset();
    }
  }

  void require_data_directory() const {
    if (sys::stat_fd(open_run_.fd()).st_nlink == 0) {
      sys::fail("the data directory has been removed");
    }
  }

  void wait_for_disk(const std::string& obstacle) {
    teller_ = {};  // this wait has words of its own, and may close the streams
    if (!std::exchange(has_waited_, true)) {
      begin_to_wait(
          fmt::format("the run's changes cannot be stored yet: {}\nthey wait, even if the "
                      "container is removed, "
                      "until {} has room and can be written",
                      obstacle, handover_.directories.data.path()));
    }
    wait_with_container(kPauseForDisk);
    require_data_directory();
  }

  // Until that is destroyed, its thread alone deals with the container.
  LastSignature attend_last_signature() {
    teller_ = {};
    return {has_outside_signer_, [this](const std::string& words) { begin_to_wait(words); },
            [this](sys::Clock::duration pause) { wait_with_container(pause); }};
  }

  void clear_disk() {
    try {
      handover_.grants.clear();
      handover_.disk.clear();
    } catch (const sys::Error& error) {
      tell_user(fmt::format("the run's files are left for `runwax prune`: {}", error.what()));
    }
  }

  // Signs the run's last receipt, and gives the exit code.
  int account(const WatchResult& result, bool emptied) {
    int exit_code = messages::kExitUnaccounted;
    try {
      // The work is stored even if the journal cannot be read now.
      exit_code = is_attested_ || stage() == receipt::Stage::kStarted ? sign_exit(result, emptied)
                                                                      : sign_refusal(result);
      open_run_.close(handover_.directories.data);
      accounted_ = true;
    } catch (const std::exception& error) {
      // The run stays open, and a later verb signs `lost`.
      tell_user(fmt::format("the run's last receipt could not be signed: {}", error.what()));
      if (refusal_) {
        exit_code = messages::kExitRefused;
      }
    }
    return exit_code;
  }

  int sign_refusal(const WatchResult& result) {
    const int exit_code = result.breach ? messages::kExitLimit
                          : refusal_    ? messages::kExitRefused
                                        : status().shell_code();
    if (result.breach) {
      tell_user(result.breach->message);
      refusal_.emplace(code::kNotStarted, result.breach->message + " before it began",
                       "start it sooner, or raise that bound");
    } else if (!refusal_) {
      refusal_.emplace(code::kNotStarted,
                       fmt::format("the container ended ({}) before its program was executed",
                                   status().describe()),
                       "see its stderr, unless it was removed on purpose");
    }
    handover_.broker.drop_transcript(handover_.directories.data,
                                     handover_.expected_boundary.run.id);
    const LastSignature attended = attend_last_signature();
    receipt::append_refusal(handover_.directories, handover_.signer,
                            handover_.expected_boundary.run, *refusal_, handover_.config_digest);
    return exit_code;
  }

  void tell_unless_stored_soon(const std::stop_token& stored) {
    try {
      std::promise<void> end;
      const std::stop_callback wake(stored, [&] { end.set_value(); });
      if (end.get_future().wait_for(kUntilStoringIsSlow) == std::future_status::timeout) {
        session_.pump().say("the run has ended, and its changes are being stored");
      }
    } catch (const std::exception& error) {
      sys::log_debug(error.what());
    }
  }

  // On a terminal, a run that has gone quiet would look hung. No failure here may cost the work.
  std::jthread start_teller() {
    try {
      if (is_attested_ && session_.pump().notices() != nullptr && collector_.has_work_to_save()) {
        return std::jthread(
            [this](const std::stop_token& stored) { tell_unless_stored_soon(stored); });
      }
    } catch (const std::system_error& error) {
      sys::log_debug(error.what());
    }
    return {};
  }

  bool store_changes(const WatchResult& result, std::vector<receipt::ChangeSummary>& stored) {
    // Whoever asked the run to stop may not wait for a large artefact.
    if (result.usage["disk"] > kBytesWorthLastSave &&
        (status().signal() || session_.interruption())) {
      collector_.save([](const std::string&) {});
    }
    return collector_.store(
        stored, [&](const std::string& note) { tell_user(note); },
        [&](const std::string& obstacle) { wait_for_disk(obstacle); });
  }

  [[nodiscard]] receipt::Outcome outcome(const WatchResult& result, bool clean) const {
    using receipt::Outcome;
    std::string_view cause = status().signal() ? Outcome::kSignaled : Outcome::kExited;
    if (result.breach || !clean) {
      cause = result.breach ? result.breach->cause : Outcome::kCleanupFailed;
    }
    return {std::string(cause), status().code(), status().signal(), result.limits_hit,
            status().code() ? session_.interruption() : std::nullopt};
  }

  int sign_exit(const WatchResult& result, bool emptied) {
    if (result.breach) {
      tell_user(result.breach->message);
    }
    if (!result.breach && sys::contains(result.limits_hit, "tokens")) {
      tell_user("a model's reply was still unfinished, so the run may have passed its token limit");
    }
    if (!emptied) {
      tell_user("processes of the run did not end when they were killed");
    }
    receipt::Exit exit{.usage = result.usage, .lowered = result.lowered, .egress = counts_.traffic};
    exit.process = handover_.process_digest.finish(session_.pump().input_digest(),
                                                   handover_.egress.added_hosts());
    if (handover_.image_stamps.conclude_changed()) {
      tell_user("the image's files were changed from outside after they were measured");
      exit.image_changed = true;
    }
    const bool clean = store_changes(result, exit.changes) && emptied;
    const auto tell = [&](const std::string& note) { tell_user(note); };
    exit.kept = collector_.home().store_kept(tell);
    exit.models = counts_.models;
    try {
      exit.transcript = handover_.broker.seal_transcript();
    } catch (const sys::Error& error) {
      tell_user(fmt::format("the run's transcript could not be stored: {}", error.what()));
    }
    exit.outcome = outcome(result, clean);
    // The changes are stored by now. To give up costs the outcome, since the run is then lost.
    attend_last_signature().insist([&] {
      require_data_directory();
      receipt::append(handover_.directories, handover_.signer, handover_.expected_boundary.run,
                      exit);
    });
    collector_.keep_only(exit.changes);
    if (exit.outcome.cause == receipt::Outcome::kExited && !exit.outcome.interrupted_by &&
        !sys::contains(exit.outcome.limits_hit, "disk")) {
      collector_.home().store_caches(tell);
    }
    if (!clean) {
      return messages::kExitUnaccounted;
    }
    return result.breach ? messages::kExitLimit : status().shell_code();
  }

  Handover& handover_;
  Handles& handles_;
  HookCall hook_;
  bool has_outside_signer_ =
      receipt::has_key_file(handover_.directories.config, receipt::kOutsideSignerFile);
  changes::Collector collector_;
  receipt::OpenRun open_run_;
  json::Value oci_state_;
  OutputCounter counter_;
  masking::SecretTexts secret_texts_;
  Session session_;
  Watch watch_;
  Desk desk_;
  std::optional<RefusalNews> refusal_news_;
  std::optional<Saver> saver_;
  std::jthread teller_;
  std::optional<ExecServer> exec_server_;
  std::optional<Refusal> refusal_;
  bool is_attested_ = false;
  bool accounted_ = false;
  Counts counts_;
  std::string note_;  // for the run's stderr
  bool has_waited_ = false;
  bool is_delivering_ = false;
};

// Engines wait for the end of every pipe that they gave to `create`, and unmount the rootfs.
void leave_creator(Handover& handover, const Handles& handles) {
  std::vector<int> kept{handover.directories.config.fd(),
                        handover.directories.data.fd(),
                        handover.container.entry().fd(),
                        handover.ruleset,
                        handover.link.get(),
                        handover.image_stamps.descriptor(),
                        handover.home.directory.get(),
                        handles.lock.get(),
                        handles.creator.get(),
                        handles.guard.get(),
                        handles.listener.get(),
                        handles.ready.get()};
  for (const std::vector<int>& more :
       {handover.streams.descriptors(), handover.disk.descriptors(), handover.grants.descriptors(),
        handover.signer.descriptors(), handover.egress.descriptors(),
        handover.broker.descriptors()}) {
    kept.insert(kept.end(), more.begin(), more.end());
  }
  // The entry's lock belongs to its descriptor, so ours must be another.
  const int entry = handover.container.entry().fd();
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
  ::mallopt(M_ARENA_MAX, 1);  // its threads mostly sleep, and a heap for each costs time and pages
}

int supervise(Handover& handover, Handles& handles) {
  std::optional<Supervisor> supervisor;
  try {
    leave_creator(handover, handles);
    supervisor.emplace(handover, handles);
    supervisor->await_collector();
    sys::send_message(handles.ready.get(), Signal::kReady);
  } catch (const std::exception& error) {
    handover.signer.stop();
    sys::send_message(handles.ready.get(), Signal::kError, 0, error.what());
    // A socket that closes on an unread order would lose these words.
    sys::receive_message<Signal>(handles.ready.get());
    ::_exit(1);
  }
  handles.ready.reset();
  try {
    supervisor->run_to_end();
  } catch (const std::exception& error) {
    // The guard ends the container when the link closes, and a later verb signs `lost`.
    supervisor->give_up(fmt::format("the run's supervisor failed: {}", error.what()));
  }
  ::_exit(1);
}

}  // namespace

StartingSupervisor::StartingSupervisor(Handover handover)
    : directories_(handover.directories), signer_(handover.signer), broker_(handover.broker) {
  const state::Entry& entry = handover.container.entry();
  auto [ours, theirs] = sys::make_socket_pair();
  Handles handles{sys::open_file(entry.fd(), runtime::kSupervisorLock, O_RDWR),
                  sys::open_pidfd(::getpid()), sys::open_pidfd(handover.guard),
                  handover.plan.allow.exec ? listen_for_exec(entry) : sys::Fd(), std::move(theirs)};
  sys::check(::flock(handles.lock.get(), LOCK_EX), "lock {}", runtime::kSupervisorLock);
  pid_ = sys::fork_child([&] { return supervise(handover, handles); });
  link_ = std::move(ours);
}

StartingSupervisor::~StartingSupervisor() {
  if (pid_ != 0) {
    ::shutdown(link_.get(), SHUT_WR);
    sys::retry([&] { return ::waitpid(pid_, nullptr, 0); });
  }
}

void StartingSupervisor::put_in_charge() {
  try {
    sys::send_message(link_.get(), Signal::kProceed);
  } catch (const sys::Error& error) {
    // It has given up, and the next read tells why.
    if (error.code() != EPIPE && error.code() != ECONNRESET) {
      throw;
    }
  }
  const auto answer = sys::receive_message<Signal>(link_.get());
  const pid_t supervisor = std::exchange(pid_, 0);
  link_.reset();
  if (!answer || answer->kind != Signal::kReady) {
    const sys::ExitStatus status = sys::wait_for_child(supervisor);
    if (!answer) {
      refuse_for_death(status);
    }
    throw sys::Error(answer->text);
  }
  signer_.disown();
  broker_.disown();
}

void StartingSupervisor::call_off() {
  ::shutdown(link_.get(), SHUT_WR);
  if (const sys::ExitStatus status = sys::wait_for_child(std::exchange(pid_, 0)); status.signal()) {
    refuse_for_death(status);
  }
}

// It signs nothing for the run before it is in charge, but it may have left its marker.
void StartingSupervisor::refuse_for_death(sys::ExitStatus status) const {
  receipt::sign_lost(directories_);
  throw Refusal(code::kSetupFailed, "the supervisor died: " + status.describe(),
                "try again, or see `runwax doctor`", "the container could not be set up");
}

}  // namespace runwax::supervisor
