#include <sys/stat.h>

#include "context.hpp"
#include "runwax/init/init.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::init {
namespace {

// "hooks.prestart[1]" is "prestart hook #1" in the message that tools know from runc.
std::string hook_title(std::string_view key) {
  const auto parts = sys::split(key.substr(key.find('.') + 1), '[');
  return parts.size() == 2
             ? fmt::format("{} hook #{}", parts[0], parts[1].substr(0, parts[1].find(']')))
             : "hook";
}

}  // namespace

void run_hook(const spec::Hook& hook, const std::string& state, const std::string& directory,
              const std::vector<std::string>* default_env) {
  sys::Command command{.path = hook.path,
                       .arguments = hook.args.empty() ? std::vector{hook.path} : hook.args,
                       .input = state,
                       .directory = directory,
                       .timeout = hook.timeout};
  if (hook.env) {
    command.environment = hook.env;
  } else if (default_env != nullptr) {
    command.environment = *default_env;
  }
  try {
    if (const sys::CommandResult result = sys::run_command(command); !result.success()) {
      sys::fail("error running {}: {}: {}", hook_title(hook.key), hook.path,
                result.describe_failure());
    }
  } catch (const sys::Error& error) {
    throw launch::HookFailed(fmt::format("{}: {}", hook.key, error.what()), error.code());
  }
}

void run(Context& context, const launch::RunHooks& step) {
  const mode_t own_mask = ::umask(022);
  if (step.in_workload_environment) {
    ::umask(own_mask);
  } else {
    sys::check(::fchdir(context.root().fd()), "enter the root");
  }
  // The spec: a hook in the container gets the PID as the container sees it.
  const std::string state = fmt::format("{}{}}}", step.state_before_pid, ::getpid());
  for (const spec::Hook& hook : step.hooks) {
    run_hook(hook, state, "", step.in_workload_environment ? &context.env : nullptr);
  }
  ::umask(own_mask);
}

}  // namespace runwax::init
