// Measures a held process from outside, and signs its `start` or `exec` receipt. It reads the OCI
// state on stdin, and prints a `messages::HookAnswer`.

#include <sys/prctl.h>

#include <future>

#include "controls.hpp"
#include "program.hpp"
#include "runwax/messages/hook.hpp"
#include "runwax/oidc/job_token.hpp"
#include "runwax/receipt/journal.hpp"
#include "runwax/receipt/run.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/spec/process.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"

namespace runwax::hook {
namespace {

// Only the masks of /proc and the read-only cgroups stand between uid 0 and the host.
void require_fit_to_nest(const messages::ExpectedBoundary& boundary, const receipt::User& user) {
  if (boundary.nested_sandbox && user.host_root) {
    throw Refusal(code::kSettingDenied,
                  "nested-sandbox would let the host's root mount an unmasked /proc",
                  "run rootless, with --user and no --cap-add, or with --uidmap");
  }
}

receipt::RunEvent observe(const messages::HookRequest& request) {
  const auto& [boundary, held, start, namespaces] = request;
  const HeldProcess process(held.pid);
  // Hashing it takes as long as all the checks together.
  std::future<receipt::Executable> program = std::async([&] {
    return measure_program(process, request.process.expected,
                           json::or_default(request.start).executables);
  });
  Controls controls(boundary.optional_controls);

  check_namespaces(process, namespaces, controls);
  // An `exec` has been seen to be in the mount namespace that the start receipt describes.
  if (start) {
    check_mounts(process, start->mounts, boundary, controls);
  } else if (!namespaces) {
    sys::fail("the process is neither the first nor of an exec");
  }
  check_process(process, held.expected, held.self_tests, boundary, controls);
  check_limits(process, boundary, controls);
  policy::Limits due = boundary.limits;
  if (!start) {
    due["disk"].reset();  // it goes with the mounts
  }
  controls.record_unchecked(due);

  const receipt::Exec found{
      .executable = program.get(),
      .command = held.expected.command,
      .env = held.expected.variables,
      .user = describe_user(process, held.expected),
      .capabilities = spec::capability_names(process.status_number("CapPrm", 16)),
      .controls = controls.recorded()};
  require_fit_to_nest(boundary, found.user);
  return start ? receipt::RunEvent(receipt::Start{{found}, {start->fields}}) : found;
}

receipt::Anchor attest(const messages::HookRequest& request, receipt::Signer& signer) {
  receipt::RunEvent event;
  try {
    event = observe(request);
  } catch (const Refusal&) {
    throw;
  } catch (const sys::Error& error) {
    throw Refusal(code::kHookFailed,
                  fmt::format("the process could not be measured: {}", error.what()),
                  "see `runwax doctor`", "the process could not be measured");
  }
  try {
    const auto directories =
        site::Directories::reopen(request.boundary.config_dir, request.boundary.data_dir);
    if (auto* start = std::get_if<receipt::Start>(&event)) {
      start->vouching.oidc_token = oidc::vouch_for_start(directories.config);
    }
    return receipt::append(directories, signer, request.boundary.run, event);
  } catch (const sys::Error& error) {
    receipt::refuse_journal(error);
  }
}

int run_hook() {
  sys::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
  receipt::Signer signer;
  signer.start_early();
  const json::Document state("the container's state", sys::read_all(STDIN_FILENO));
  const json::Node expectation = state.root()[messages::HookRequest::kKey];
  if (!expectation) {
    sys::fail(
        "this container carries a plan (io.runwax.*), and its runtime is not runwax, so nothing "
        "would enforce it; run it with --runtime=runwax");
  }
  messages::HookAnswer answer;
  try {
    answer.anchor = attest(json::deserialize<messages::HookRequest>(expectation), signer);
  } catch (const Refusal& refusal) {
    answer.refusal = refusal.parts();
  }
  sys::write_all(STDOUT_FILENO, json::serialize(answer) + "\n");
  return answer.anchor ? 0 : 1;
}

}  // namespace
}  // namespace runwax::hook

int main() {
  try {
    return runwax::hook::run_hook();
  } catch (const std::exception& error) {
    runwax::sys::log_error(error.what());
    return 1;
  }
}
