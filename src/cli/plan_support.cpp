#include "runwax/cli/plan_support.hpp"

#include "runwax/runtime/lifecycle.hpp"
#include "runwax/runtime/sealed_binary.hpp"
#include "runwax/sys/install.hpp"
#include "runwax/sys/log.hpp"

namespace runwax::cli {

void hand_over(const Globals& globals) {
  runtime::execute_sealed(sys::helper_path("runwax-plan"), globals.command_line);
}

const PlanSupport& require_plan_support(const Globals& globals) {
  if (globals.plan_support == nullptr) {
    hand_over(globals);
  }
  return *globals.plan_support;
}

void notice_lost_run(const Globals& globals, const runtime::Container& container) {
  if (container.supervision() != runtime::Supervision::kAbandoned ||
      container.status() == runtime::Status::kUnknown ||
      container.status() == runtime::Status::kCreating) {
    return;
  }
  try {
    runtime::stop(container);  // a paused guard has not noticed
    require_plan_support(globals).settle(container);
  } catch (const sys::Error& error) {
    sys::log_warning(error.what());
  }
}

void remove_container(const Globals& globals, runtime::Container& container) {
  runtime::stop(container);
  container.await_supervisor();
  if (container.supervision() == runtime::Supervision::kAbandoned) {
    // The run stays open in the journal if this fails, and a later verb closes it.
    notice_lost_run(globals, container);
  }
  if (container.pid() == 0 && container.has_cgroup()) {
    container.cgroup().remove_unmarked();
  }
  runtime::destroy(container);
}

void remove_if_present(const Globals& globals, runtime::Container& container) {
  container.entry().lock();
  if (!container.entry().removed()) {
    remove_container(globals, container);
  }
}

}  // namespace runwax::cli
