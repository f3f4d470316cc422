#include "runwax/sys/process_group.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <csignal>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/waiting.hpp"

namespace runwax::sys {
namespace {

Pipe make_pipe_for_group() {
  Pipe pipe = make_pipe();
  check(::fcntl(pipe.read.get(), F_SETFL, O_NONBLOCK), "prepare a pipe");
  return pipe;
}

// One read empties a pipe of the usual size.
void keep_end_of(Fd& pipe, size_t kept_bytes, GroupResult::Output& output) {
  std::string buffer(size_t{64} << 10, '\0');
  const ssize_t count = pipe ? ::read(pipe.get(), buffer.data(), buffer.size()) : -1;
  if (count == 0) {
    pipe.reset();
  } else if (count > 0) {
    output.size += static_cast<size_t>(count);
    output.end.append(buffer, 0, static_cast<size_t>(count));
    output.end.erase(0, output.end.size() - std::min(output.end.size(), kept_bytes));
  }
}

pid_t start_group(const GroupCommand& command, Fd output, Fd errors) {
  const pid_t pid = fork_child([&] {
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    reset_signals();
    install_fd(command.input, STDIN_FILENO);
    install_fd(output.get(), STDOUT_FILENO);
    install_fd(errors.get(), STDERR_FILENO);
    command.prepare();
    close_all_except(STDERR_FILENO + 1, {});
    ::execve(command.path.c_str(), c_strings(command.arguments).data(),
             command.environment ? c_strings(*command.environment).data() : environ);
    write_all(STDERR_FILENO, "it cannot be executed: " + describe_errno(errno));
    return kExitNotExecuted;
  });
  ::setpgid(pid, pid);  // the group must exist whichever of the two runs first
  return pid;
}

}  // namespace

// It does not wait for the outputs to end, since a daemon that the command started may hold them.
GroupResult run_in_group(const GroupCommand& command) {
  Pipe output = make_pipe_for_group();
  Pipe errors = make_pipe_for_group();
  const pid_t pid = start_group(command, std::move(output.write), std::move(errors.write));
  Fd process = open_pidfd(pid);
  const auto deadline = Clock::now() + command.time;
  GroupResult result;
  int ready = -1;
  do {
    ready = first_readable({process.get(), command.stop, output.read.get(), errors.read.get()},
                           deadline);
    keep_end_of(output.read, command.kept_bytes, result.output);
    keep_end_of(errors.read, command.kept_bytes, result.errors);
  } while (ready != process.get() && ready != command.stop && Clock::now() < deadline &&
           result.output.size <= command.most_output);
  ::kill(-pid, SIGKILL);
  if (ready == process.get()) {
    result.status = wait_for_child(pid);
  } else {
    discard_process(std::move(process));
  }
  return result;
}

}  // namespace runwax::sys
