#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/time.hpp"

namespace runwax::sys {
namespace {

constexpr size_t kMaxCommandOutput = size_t{64} << 10;
// Without a pidfd, which a hook in a container may be denied by the seccomp profile.
constexpr int kPauseWithoutPidfdMs = 5;

// Closes the pipe once everything is written.
void feed(Fd& pipe, std::string_view& rest) {
  const ssize_t count = ::write(pipe.get(), rest.data(), rest.size());
  rest.remove_prefix(count > 0 ? static_cast<size_t>(count) : 0);
  if (rest.empty()) {
    pipe.reset();
  }
}

// False if there is nothing to read now. Closes the pipe at its end.
bool collect(Fd& pipe, std::string& output) {
  std::array<char, 4096> buffer{};
  const ssize_t count = ::read(pipe.get(), buffer.data(), buffer.size());
  if (count == 0) {
    pipe.reset();
  }
  if (count > 0 && output.size() < kMaxCommandOutput) {
    output.append(buffer.data(), static_cast<size_t>(count));
  }
  return count > 0;
}

// Leaves it to be reaped. A failure is for that call to report.
bool has_ended(pid_t child) {
  siginfo_t end{};
  return ::waitid(P_PID, child, &end, WEXITED | WNOHANG | WNOWAIT) < 0 || end.si_pid != 0;
}

}  // namespace

pid_t spawn(const Command& command, int input, int output) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, command.answer < 0 ? output : command.answer,
                                     STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  if (!command.directory.empty()) {
    ::posix_spawn_file_actions_addchdir_np(&actions, command.directory.c_str());
  }

  sigset_t all;
  sigset_t none;
  sigfillset(&all);
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigdefault(&attributes, &all);
  ::posix_spawnattr_setsigmask(&attributes, &none);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);

  const auto environment = command.environment ? c_strings(*command.environment)  //
                                               : std::vector<char*>{};
  pid_t pid = 0;
  const int code = ::posix_spawn(&pid, command.path.c_str(), &actions, &attributes,
                                 c_strings(command.arguments).data(),
                                 command.environment ? environment.data() : environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (code != 0) {
    fail_with(code, "execute {}", command.path);
  }
  return pid;
}

std::string CommandResult::describe_failure() const {
  const std::string cause = timed_out ? "timed out" : status.describe();
  return trim(output).empty() ? cause : fmt::format("{}: {}", cause, trim(output));
}

StartedCommand::StartedCommand(const Command& command) {
  check(::fcntl(input_.write.get(), F_SETFL, O_NONBLOCK), "prepare a command's input");
  check(::fcntl(output_.read.get(), F_SETFL, O_NONBLOCK), "prepare a command's output");
  pid_ = spawn(command, input_.read.get(), output_.write.get());
  output_.write.reset();
}

StartedCommand::~StartedCommand() {
  if (pid_ != 0) {
    discard_child(pid_);
  }
}

CommandResult StartedCommand::finish(std::string_view input, Timeout timeout) {
  const pid_t pid = std::exchange(pid_, 0);
  const Fd process = try_open_pidfd(pid);

  CommandResult result;
  std::string_view rest = input;
  const auto started = std::chrono::steady_clock::now();
  // It ends with the process, not with its output, which a daemon that it left may hold.
  bool ended = false;
  while (!ended && !result.timed_out) {
    std::array<pollfd, 3> watched{{{process.get(), POLLIN, 0},
                                   {input_.write.get(), POLLOUT, 0},
                                   {output_.read.get(), POLLIN, 0}}};
    const int left = timeout ? poll_timeout(started + *timeout) : -1;
    ::poll(watched.data(), watched.size(), process ? left : kPauseWithoutPidfdMs);
    ended = process ? watched[0].revents != 0 : has_ended(pid);
    result.timed_out = left == 0 && !ended;
    if (watched[1].revents != 0) {
      feed(input_.write, rest);
    }
    if (watched[2].revents != 0) {
      collect(output_.read, result.output);
    }
  }
  if (!ended) {
    check(::kill(pid, SIGKILL), "end a command that has timed out");
  }
  result.status = wait_for_child(pid);
  while (output_.read && result.output.size() < kMaxCommandOutput &&
         collect(output_.read, result.output)) {
  }
  return result;
}

CommandResult run_command(const Command& command) {
  return StartedCommand(command).finish(command.input, command.timeout);
}

}  // namespace runwax::sys
