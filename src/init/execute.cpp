#include <csignal>
#include <tuple>

#include "context.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/passwd.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::init {
namespace {

constexpr int kExecFailed = 255;

// 0, or why the path cannot be executed.
int execute_error(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) < 0) {
    return errno;
  }
  if (!S_ISREG(status.st_mode)) {
    return EACCES;
  }
  return ::faccessat(AT_FDCWD, path.c_str(), X_OK, AT_EACCESS) == 0 ? 0 : errno;
}

// The first process of a PID namespace gets only the signals that it handles, and an engine must be
// able to stop a container that has not started. exec takes the handlers away again.
void end_on_terminating_signals() {
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    static_cast<void>(std::signal(signal, [](int received) { ::_exit(128 + received); }));
  }
}

}  // namespace

void run(Context& context, const launch::CloseDescriptors& step) {
  context.procfs.reset();
  context.sysctls.reset();
  context.opened_root.reset();
  context.null_device.reset();
  context.empty_mount.reset();
  context.terminal.reset();
  std::vector<int> kept = step.kept;
  kept.insert(kept.end(), {context.channel, context.launch.start_fifo, context.launch.report_fifo});
  sys::close_all_except(STDERR_FILENO + 1 + context.launch.preserved_fds, kept);
  sys::reset_signals();
  if (::getpid() == 1) {
    end_on_terminating_signals();
  }
}

void run(Context& context, const launch::PrepareEnvironment& step) {
  context.env = step.env;
  if (spec::find_variable(context.env, "HOME").value_or("").empty()) {
    std::erase(context.env, "HOME=");
    const auto user = sys::find_image_user(context.root(), step.uid);
    context.env.push_back("HOME=" + (user && !user->home.empty() ? user->home : "/"));
  }
  if (step.names_listener) {
    context.env.push_back(fmt::format("LISTEN_PID={}", ::getpid()));
  }
}

// Engines choose the exit code by these words.
void run(Context& context, const launch::FindExecutable& step) {
  if (step.name.find('/') != std::string::npos) {
    if (const int error = execute_error(step.name); error != 0) {
      throw launch::ProgramMissing(
          fmt::format("exec: \"{}\": {}", step.name, sys::describe_errno(error)));
    }
    context.executable = step.name;
    return;
  }
  for (const auto directory :
       sys::split(spec::find_variable(context.env, "PATH").value_or(""), ':')) {
    context.executable = sys::join_path(directory, step.name);
    if (execute_error(context.executable) == 0) {
      return;
    }
  }
  throw launch::ProgramMissing(
      fmt::format("exec: \"{}\": executable file not found in $PATH", step.name));
}

// A failure here is the workload's own, as if its loader had failed.
void run(Context& context, const launch::Execute& step) {
  ::execve(context.executable.c_str(), sys::c_strings(step.args).data(),
           sys::c_strings(context.env).data());
  const std::string cause = sys::describe_errno(errno);
  const std::string line = fmt::format("exec {}: {}\n", sys::printable(context.executable), cause);
  std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
  ::_exit(kExecFailed);
}

}  // namespace runwax::init
