#pragma once

#include <memory>
#include <optional>

#include "runwax/cli/verb.hpp"
#include "runwax/runtime/creation.hpp"
#include "runwax/runtime/exec.hpp"

// How runc's verbs reach the code for plans: `runwax` hands the call over, and `runwax-plan` calls
// that code.
namespace runwax::cli {

// What runc's verbs need for a container with a plan. Only `runwax-plan` has it.
struct PlanSupport {
  runtime::Created (*create)(const std::string& config_dir, const runtime::CreateOptions& options,
                             const std::string& bundle, const json::Document& config);
  // `document` is what --process gave, if it did. The process comes back running.
  std::unique_ptr<runtime::PendingProcess> (*exec)(const runtime::Container& container,
                                                   runtime::ExecRequest request,
                                                   const std::optional<json::Document>& document);
  // For a container that has stopped: returns once its last receipt is in the journal.
  void (*settle)(const runtime::Container& container);
};

// In `runwax` this does not return: `runwax-plan` takes over the whole call.
const PlanSupport& require_plan_support(const Globals& globals);
[[noreturn]] void hand_over(const Globals& globals);

// Ends a container whose supervisor died without its last receipt, and signs `lost`.
void notice_lost_run(const Globals& globals, const runtime::Container& container);
// Stops the container, waits for its receipts if it has any, and destroys it.
void remove_container(const Globals& globals, runtime::Container& container);
// The same for one that was unlocked: another caller may have deleted it, and even reused its id.
void remove_if_present(const Globals& globals, runtime::Container& container);

}  // namespace runwax::cli
