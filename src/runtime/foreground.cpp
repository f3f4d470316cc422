#include "runwax/runtime/foreground.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include <csignal>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/terminal.hpp"

namespace runwax::runtime {
namespace {

constexpr size_t kRelayChunk = size_t{64} << 10;
// More than a pipe or a terminal holds, so that a process left behind cannot keep us for ever.
constexpr int kMaxDrainSteps = 1024;

bool can_pass_directly(int fd) {
  const struct stat status = sys::stat_fd(fd);
  return S_ISFIFO(status.st_mode);
}

int callers_terminal() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::isatty(fd) != 0) {
      return fd;
    }
  }
  return -1;
}

void make_non_blocking(int fd) {
  sys::check(::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) | O_NONBLOCK), "prepare the relay");
}

}  // namespace

Foreground::Foreground(bool subreaper, bool with_terminal) {
  if (subreaper) {
    sys::check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "become a subreaper");
  }
  sigset_t all;
  sigfillset(&all);
  sys::check(::sigprocmask(SIG_BLOCK, &all, nullptr), "block signals");
  signals_ = sys::Fd(sys::check(::signalfd(-1, &all, SFD_CLOEXEC), "watch signals"));
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && !with_terminal; ++fd) {
    if (can_pass_directly(fd)) {
      continue;
    }
    sys::Pipe pipe = sys::make_pipe();
    const bool is_input = fd == STDIN_FILENO;
    sys::Fd ours = std::move(is_input ? pipe.write : pipe.read);
    make_non_blocking(ours.get());
    stdio_.at(fd) = process_ends_.emplace_back(std::move(is_input ? pipe.read : pipe.write)).get();
    streams_.push_back({is_input ? fd : ours.get(), is_input ? ours.get() : fd, std::move(ours)});
  }
}

Foreground::~Foreground() {
  if (caller_settings_) {
    ::tcsetattr(callers_terminal(), TCSADRAIN, &*caller_settings_);
  }
}

// The caller's terminal turns newlines into CR LF, so the container's must not as well.
void Foreground::prepare_terminal(int master) {
  termios settings{};
  if (::tcgetattr(master, &settings) == 0 && (settings.c_oflag & ONLCR) != 0) {
    settings.c_oflag &= ~ONLCR;
    ::tcsetattr(master, TCSANOW, &settings);
  }
  sys::copy_window_size(callers_terminal(), master);
}

void Foreground::attach_terminal(int master) {
  make_non_blocking(master);
  streams_.push_back({STDIN_FILENO, master});
  streams_.push_back({master, STDOUT_FILENO});
  const int caller = callers_terminal();
  caller_settings_ = sys::make_raw(caller);
  if (termios raw{}; caller_settings_ && ::tcgetattr(caller, &raw) == 0) {
    raw.c_oflag |= OPOST;
    ::tcsetattr(caller, TCSANOW, &raw);
  }
}

void Foreground::Stream::end() {
  from = to = -1;
  owned.reset();
  pending.clear();
}

// One read or one write. False if the stream has ended or must wait.
bool Foreground::Stream::advance() {
  const bool reading = pending.empty();
  // Never filled beforehand, so a quiet stream touches none of its pages.
  static std::array<char, kRelayChunk> chunk;
  const ssize_t count = reading ? ::read(from, chunk.data(), chunk.size())
                                : ::write(to, pending.data(), pending.size());
  const int code = count < 0 ? errno : 0;
  const bool must_wait = code == EAGAIN || code == EINTR;
  if (code != 0 && !must_wait && !reading && from != STDIN_FILENO && !sys::means_hangup(code, to)) {
    sys::log_error("part of the output is lost: " + sys::describe_errno(code));
  }
  const auto moved = static_cast<size_t>(std::max<ssize_t>(count, 0));
  if (reading) {
    pending.assign(chunk.data(), moved);
  } else {
    pending.erase(0, moved);
  }
  if (count <= 0 && !must_wait) {
    end();
  }
  return count > 0;
}

std::optional<int> Foreground::handle_signal(pid_t process, int master) {
  signalfd_siginfo info{};
  sys::check(::read(signals_.get(), &info, sizeof info), "read a signal");
  const auto signal = static_cast<int>(info.ssi_signo);
  if (signal == SIGCHLD) {
    sys::ExitStatus status;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status.raw, WNOHANG | __WALL)) > 0;) {
      if (ended == process) {
        return status.shell_code();
      }
    }
  } else if (signal == SIGWINCH && master >= 0) {
    sys::copy_window_size(callers_terminal(), master);
  } else if (signal != SIGPIPE || static_cast<pid_t>(info.ssi_pid) != ::getpid()) {
    ::kill(process, signal);
  }
  return std::nullopt;
}

void Foreground::drain_output() {
  for (Stream& stream : streams_) {
    for (int step = 0; stream.from > STDIN_FILENO && step < kMaxDrainSteps; ++step) {
      if (pollfd writable{stream.to, POLLOUT, 0}; !stream.pending.empty()) {
        ::poll(&writable, 1, -1);
      }
      if (!stream.advance() && stream.pending.empty()) {
        break;
      }
    }
  }
}

int Foreground::wait(pid_t process, sys::Fd terminal, NotifyRelay* notify) {
  process_ends_.clear();
  if (terminal) {
    attach_terminal(terminal.get());
  }
  std::optional<int> exit_code;
  while (!exit_code) {
    std::vector<pollfd> watched{{signals_.get(), POLLIN, 0},
                                {notify != nullptr ? notify->fd() : -1, POLLIN, 0}};
    for (const Stream& stream : streams_) {
      watched.push_back(stream.pending.empty() ? pollfd{stream.from, POLLIN, 0}
                                               : pollfd{stream.to, POLLOUT, 0});
    }
    sys::check(sys::retry([&] { return ::poll(watched.data(), watched.size(), -1); }), "poll");
    for (size_t index = 0; index < streams_.size(); ++index) {
      if (watched[index + 2].revents != 0) {
        streams_[index].advance();
      }
    }
    if (notify != nullptr && watched[1].revents != 0) {
      notify->relay(::getpid());
    }
    if (watched[0].revents != 0) {
      exit_code = handle_signal(process, terminal.get());
    }
  }
  drain_output();
  return *exit_code;
}

}  // namespace runwax::runtime
