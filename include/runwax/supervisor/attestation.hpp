#pragma once

#include <string>

#include "runwax/cgroup/cgroup.hpp"
#include "runwax/layout/grants.hpp"
#include "runwax/messages/run_state.hpp"
#include "runwax/plan/process.hpp"
#include "runwax/sys/process.hpp"

// What the receipt hook is told to expect, under the key "runwax" of the state that it gets. It
// signs a control as achieved only if the held process agrees. oci-hooks/ reads these keys.
namespace runwax::supervisor {

// The same for every process of a run.
json::Value expect_boundary(const plan::AcceptedPlan& plan, const messages::RunState& saved,
                            const cgroup::Cgroup& cgroup);
// `streams` are the identities of its three descriptors.
json::Value expect_process(const spec::Config& config, const spec::Process& process,
                           const plan::VariableNames& variables, json::Value streams);
// For the first process alone.
json::Value expect_start(const plan::AcceptedPlan& plan, const layout::Layout& layout,
                         const layout::Grants& grants, const std::optional<digest::Digest>& image);

// One call of the hook. It is started at once, and loads while the caller does other work.
class ReceiptHook {
 public:
  ReceiptHook();

  // Returns once the hook says that the receipt is in the journal. Throws a Refusal.
  void attest(json::Value oci_state, json::Value expectation);
  void dismiss() { process_.reset(); }

 private:
  std::optional<sys::StartedCommand> process_;
  std::string failure_;  // why there is no process
};

}  // namespace runwax::supervisor
