#include "runwax/runtime/pending_process.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>
#include <tuple>

#include "duties.hpp"
#include "runwax/init/init.hpp"
#include "runwax/runtime/id_maps.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/message.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/socket.hpp"

namespace runwax::runtime {
namespace {

using launch::Signal;

sys::Fd fetch_listener(pid_t child, int64_t number) {
  const long listener = ::syscall(SYS_pidfd_getfd, sys::open_pidfd(child).get(), number, 0);
  return sys::Fd(static_cast<int>(sys::check(listener, "fetch the seccomp listener")));
}

void send_to_socket(const std::string& path, std::string_view name, int fd) {
  sys::Fd socket;
  try {
    socket = sys::connect_socket(path, SOCK_STREAM);
  } catch (const sys::Error& error) {
    if (error.code() != EPROTOTYPE) {
      throw;
    }
    socket = sys::connect_socket(path, SOCK_SEQPACKET);  // the OCI's command line allows both
  }
  sys::send_with_fds(socket.get(), name, std::array{fd});
}

[[noreturn]] void fail_as_reported(const sys::Message<Signal>& report) {
  if (report.value == static_cast<int64_t>(launch::Failure::kProgramMissing)) {
    throw launch::ProgramMissing(report.text);
  }
  if (report.value == static_cast<int64_t>(launch::Failure::kHookFailed)) {
    throw launch::HookFailed(report.text);
  }
  throw sys::Error(report.text);
}

bool shares_our_user_namespace(pid_t process) {
  struct stat ours{};
  struct stat theirs{};
  return ::stat("/proc/self/ns/user", &ours) == 0 &&
         ::stat(fmt::format("/proc/{}/ns/user", process).c_str(), &theirs) == 0 &&
         sys::same_file(ours, theirs);
}

}  // namespace

PendingProcess::PendingProcess(launch::Launch launch) {
  init::Spawned spawned = init::spawn(launch);
  pid_ = spawned.pid;
  channel_ = std::move(spawned.channel);
  launch.owned.clear();
}

PendingProcess::~PendingProcess() {
  if (!released_) {
    sys::discard_child(pid_);
  }
}

void PendingProcess::proceed() const {
  try {
    sys::send_message(channel_.get(), Signal::kProceed);
  } catch (const sys::Error& error) {
    // The process has given up, and the next read tells why.
    if (error.code() != EPIPE && error.code() != ECONNRESET) {
      throw;
    }
  }
}

void PendingProcess::await_ready(const Duties& duties) {
  while (auto message = sys::receive_message<Signal>(channel_.get())) {
    switch (message->kind) {
      case Signal::kReady:
        return;
      case Signal::kError:
        fail_as_reported(*message);
      case Signal::kTerminal:
        terminal_ = std::move(message->fds.at(0));
        break;
      case Signal::kPaused:
        duties.at_pause();
        proceed();
        break;
      case Signal::kWantSource:
        sys::send_message(
            channel_.get(), Signal::kSource, 0, {},
            std::array{duties.open_source(static_cast<size_t>(message->value)).get()});
        break;
      case Signal::kListener:
        if (message->fds.empty()) {
          message->fds.push_back(fetch_listener(pid_, message->value));
        }
        duties.pass_listener(message->fds[0].get());
        proceed();
        break;
      default:
        sys::fail("the container's process sent an unexpected message");
    }
  }
  released_ = true;
  sys::check(::kill(pid_, SIGKILL), "end the container's process");
  const sys::ExitStatus status = sys::wait_for_child(pid_);
  sys::fail("the container's process died while it was set up: {}{}", status.describe(),
            status.signal() == SIGKILL
                ? "; it may have been OOM-killed, if the memory limit is too low"
                : "; the seccomp profile must allow read, write, close and capset");
}

void announce_process(pid_t pid, sys::Fd& terminal, const ProcessOptions& options,
                      std::string_view kind) {
  if (!options.console_socket.empty()) {
    sys::with_context("--console-socket",
                      [&] { send_to_socket(options.console_socket, "/dev/ptmx", terminal.get()); });
    terminal.reset();
  }
  if (!options.pidfd_socket.empty()) {
    sys::with_context("--pidfd-socket", [&] {
      send_to_socket(options.pidfd_socket, kind, sys::open_pidfd(pid).get());
    });
  }
  if (!options.pid_file.empty()) {
    sys::with_context("--pid-file", [&] {
      sys::replace_file(AT_FDCWD, options.pid_file, std::to_string(pid), 0644);
    });
  }
}

void PendingProcess::announce(const ProcessOptions& options, std::string_view kind) {
  announce_process(pid_, terminal_, options, kind);
}

void PendingProcess::run_now(bool supervised) {
  proceed();
  require_execution(sys::receive_message<Signal>(channel_.get()), supervised);
  release();
}

void require_execution(const std::optional<sys::Message<Signal>>& report, bool supervised) {
  if (report && report->kind != Signal::kReady) {
    fail_as_reported(*report);
  }
  if (!report && supervised) {
    sys::fail("the container or its supervisor died before the process was released");
  }
}

void give_pipes_to_user(pid_t process, uid_t uid, const std::array<int, 3>& stdio) {
  const auto owner =
      shares_our_user_namespace(process) ? uid : spec::outer_id(read_id_maps(process).uids, uid);
  for (const int fd : stdio) {
    const struct stat status = sys::stat_fd(fd);
    if (owner && S_ISFIFO(status.st_mode) && status.st_uid != *owner) {
      // A pipe that is not ours to give still works; only reopening it does not.
      std::ignore = ::fchown(fd, *owner, static_cast<gid_t>(-1));
    }
  }
}

}  // namespace runwax::runtime
