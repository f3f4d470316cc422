#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>

#include <csignal>

#include "context.hpp"
#include "runwax/init/init.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/socket.hpp"

namespace runwax::init {
namespace {

using launch::Signal;

template <typename... Kinds>
bool is_one_of(const launch::Step& step) {
  return (std::holds_alternative<Kinds>(step.action) || ...);
}

void run_steps(Context& context, const launch::Steps& steps) {
  for (const launch::Step& step : steps.list()) {
    if (!is_one_of<launch::MountFilesystem, launch::BindMount, launch::MakeDevice,
                   launch::MakeSymlink>(step)) {
      context.last_parent = {};
    }
    const auto perform = [&] {
      std::visit([&](const auto& action) { run(context, action); }, step.action);
    };
    if (step.label.empty()) {
      perform();
    } else {
      sys::with_context(step.label, perform);
    }
  }
}

// The runtime's lock and its directories must not stay open in a process that enters a container.
void close_inherited(const Context& context) {
  std::vector<int> kept = context.launch.borrowed;
  kept.push_back(context.channel);
  sys::close_all_except(STDERR_FILENO + 1 + context.launch.preserved_fds, kept);
}

void run_prelude(Context& context) {
  run_steps(context, context.launch.prelude);
  const pid_t pid = sys::clone_process(context.launch.clone_flags | CLONE_PARENT);
  if (pid != 0) {
    sys::send_message(context.channel, Signal::kBorn, pid);
    ::_exit(0);
  }
}

launch::Failure kind_of(const std::exception& error) {
  if (dynamic_cast<const launch::HookFailed*>(&error) != nullptr) {
    return launch::Failure::kHookFailed;
  }
  return dynamic_cast<const launch::ProgramMissing*>(&error) != nullptr
             ? launch::Failure::kProgramMissing
             : launch::Failure::kOther;
}

[[noreturn]] void become_process(const launch::Launch& launch, int channel) {
  Context context{.launch = launch, .channel = channel};
  try {
    close_inherited(context);
    ::umask(0);
    context.procfs.emplace();
    if (!launch.prelude.list().empty()) {
      run_prelude(context);
    }
    run_steps(context, launch.steps);
  } catch (const std::exception& error) {
    try {
      sys::send_message(context.channel, Signal::kError, static_cast<int64_t>(kind_of(error)),
                        error.what());
    } catch (const sys::Error&) {
      ::_exit(1);  // nobody is left to tell
    }
  }
  ::_exit(1);
}

pid_t await_birth(pid_t prelude, int channel) {
  const auto message = sys::receive_message<Signal>(channel);
  const sys::ExitStatus status = sys::wait_for_child(prelude);
  if (message && message->kind == Signal::kBorn) {
    return static_cast<pid_t>(message->value);
  }
  sys::fail("{}", message ? message->text : "the process died as it began: " + status.describe());
}

}  // namespace

Spawned spawn(const launch::Launch& launch) {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  auto [ours, theirs] = sys::make_socket_pair();
  const bool has_prelude = !launch.prelude.list().empty();
  const pid_t pid = sys::clone_process(has_prelude ? 0 : launch.clone_flags, launch.cgroup);
  if (pid == 0) {
    become_process(launch, theirs.get());
  }
  theirs.reset();
  return {has_prelude ? await_birth(pid, ours.get()) : pid, std::move(ours)};
}

const sys::Root& Context::root() const {
  if (!opened_root) {
    sys::fail("the root is not open");
  }
  return *opened_root;
}

int Context::try_parent_of(const std::string& path) {
  if (std::string parent = sys::parent_path(path);
      !last_parent.second || last_parent.first != parent) {
    last_parent.second = root().try_open(parent, O_PATH | O_DIRECTORY);
    last_parent.first = std::move(parent);
  }
  return last_parent.second.get();
}

int Context::parent_of(const std::string& path) {
  if (try_parent_of(path) < 0) {
    last_parent.second = root().ensure_directory(last_parent.first);
  }
  return last_parent.second.get();
}

const sys::Procfs& Context::proc() const {
  if (!procfs) {
    sys::fail("/proc is not open");
  }
  return *procfs;
}

sys::Message<Signal> Context::await(Signal expected) const {
  auto message = expected == Signal::kSource ? sys::receive_message<Signal>(channel)
                                             : sys::read_message<Signal>(channel);
  if (!message || message->kind != expected) {
    sys::fail("the runtime has gone");
  }
  return std::move(*message);
}

void run(Context& context, const launch::AwaitRuntime& /*step*/) {
  static_cast<void>(context.await(Signal::kProceed));
}

void run(Context& context, const launch::PauseForRuntime& /*step*/) {
  sys::send_message(context.channel, Signal::kPaused);
  run(context, launch::AwaitRuntime{});
}

void run(Context& context, const launch::AwaitStart& /*step*/) {
  sys::send_message(context.channel, Signal::kReady);
  run(context, launch::AwaitRuntime{});
  if (context.launch.start_fifo < 0) {
    return;
  }
  ::close(context.channel);
  context.channel = context.launch.report_fifo;
  char byte = 0;
  sys::check(sys::retry([&] { return ::read(context.launch.start_fifo, &byte, 1); }),
             "wait for start");
  ::close(context.launch.start_fifo);
}

void run(Context& context, const launch::Call& step) {
  const int report = context.launch.report_fifo;
  step.function({.channel = context.channel,
                 .report = report < 0 ? context.channel : report,
                 .procfs = context.procfs ? context.procfs->fd() : -1});
}

}  // namespace runwax::init
