#include "runwax/cli/plan_support.hpp"
#include "runwax/cli/runtime_verbs.hpp"
#include "runwax/launch/launch.hpp"
#include "runwax/runtime/lifecycle.hpp"
#include "runwax/runtime/notify.hpp"

namespace runwax::cli {

int start_verb(const Globals& globals, Arguments& arguments) {
  std::string id;
  arguments.operand("ID", id, "a created container");
  arguments.parse();

  runtime::Container container = runtime::Container::open_locked(globals.state_root, id);
  notice_lost_run(globals, container);
  runtime::require_created(container);
  runtime::NotifyRelay notify(container);
  try {
    runtime::start(container);
  } catch (const launch::HookFailed&) {
    remove_if_present(globals, container);  // as the spec orders
    throw;
  }
  notify.wait(container);
  return 0;
}

}  // namespace runwax::cli
