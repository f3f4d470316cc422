#include "process_flags.hpp"
#include "runwax/cli/plan_support.hpp"
#include "runwax/cli/runtime_verbs.hpp"
#include "runwax/runtime/lifecycle.hpp"

namespace runwax::cli {

int run_verb(const Globals& globals, Arguments& arguments) {
  CreateFlags flags;
  bool detach = false;
  bool keep = false;
  flags.declare(arguments);
  arguments.flag("-d,--detach", detach, "return once the container runs");
  arguments.flag("--keep", keep, "do not delete the container when it has ended");
  arguments.flag("--no-subreaper", flags.no_subreaper, "do not adopt orphaned processes");
  arguments.parse();

  std::optional<runtime::Foreground> foreground;
  auto [container, terminal] = create_container(globals, flags, detach ? nullptr : &foreground);
  int exit_code = 0;
  try {
    runtime::NotifyRelay notify(container);
    if (terminal) {
      runtime::Foreground::prepare_terminal(terminal.get());
    }
    runtime::start(container);
    if (!foreground) {
      notify.wait(container);
      return 0;
    }
    notify.speak_for_run(::getpid());
    exit_code = foreground->wait(container.pid(), std::move(terminal), &notify);
  } catch (const sys::Error&) {
    if (!keep) {
      remove_if_present(globals, container);
    }
    throw;
  }
  if (keep) {
    container.await_supervisor();
  } else {
    remove_if_present(globals, container);
  }
  return exit_code;
}

}  // namespace runwax::cli
