// Measures a held process from outside, and signs its `start` or `exec` receipt. It reads the OCI
// state on stdin, and prints its verdict as one line of JSON.

#include <sys/prctl.h>

#include "controls.hpp"
#include "program.hpp"
#include "runwax/messages/hook.hpp"
#include "runwax/receipt/journal.hpp"
#include "runwax/receipt/run.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/spec/process.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"

namespace runwax::hook {
namespace {

// Only the masks of /proc and the read-only cgroups stand between uid 0 and the host.
void require_fit_to_nest(const json::Node& boundary, const json::Value& user) {
  if (boundary["nested_sandbox"].boolean_or(false) && user["host_root"] != json::Value(false)) {
    throw Refusal(code::kSettingDenied,
                  "nested-sandbox would let the host's root mount an unmasked /proc",
                  "run rootless, with --user and no --cap-add, or with --uidmap");
  }
}

json::Value observe(const json::Node& expectation) {
  const json::Node boundary = expectation["boundary"];
  const json::Node expected = expectation["process"];
  const json::Node start = expectation["start"];
  const HeldProcess process(expected["pid"].number<pid_t>());

  Controls controls(boundary["optional_controls"].strings());
  check_namespaces(process, expectation["namespaces"], controls);
  // An `exec` has been seen to be in the mount namespace that the start receipt describes.
  if (start) {
    check_mounts(process, start["mounts"], boundary, controls);
  } else if (!expectation["namespaces"]) {
    sys::fail("the process is neither the first nor of an exec");
  }
  check_process(process, expected, boundary, controls);
  check_limits(process, boundary, controls);

  json::Value fields = json::object(
      {{"executable", measure_program(process, expected, start["executables"].strings())},
       {"command", expected["command"].string()},
       {"env", expected["variables"].value()},
       {"user", describe_user(process, expected)},
       {"capabilities", json::array(spec::capability_names(process.status_number("CapPrm", 16)))}});
  require_fit_to_nest(boundary, fields["user"]);
  for (const auto& [key, value] : start["fields"].members()) {
    fields.add(std::string(key), value.value());
  }
  fields.add("controls", controls.to_json());
  return fields;
}

receipt::Anchor attest(const json::Node& expectation, receipt::Signer& signer) {
  json::Value fields;
  try {
    fields = observe(expectation);
  } catch (const Refusal&) {
    throw;
  } catch (const sys::Error& error) {
    throw Refusal(code::kHookFailed,
                  fmt::format("the process could not be measured: {}", error.what()),
                  "see `runwax doctor`", "the process could not be measured");
  }
  const json::Node boundary = expectation["boundary"];
  try {
    return receipt::append(
        site::Directories::reopen(boundary["config_dir"].string(), boundary["data_dir"].string()),
        signer, receipt::Run::from_json(boundary["run"]),
        expectation["start"] ? receipt::Event::kStart : receipt::Event::kExec, fields);
  } catch (const sys::Error& error) {
    receipt::refuse_journal(error);
  }
}

int answer(const json::Value& verdict, int exit_code) {
  sys::write_all(STDOUT_FILENO, json::dump(verdict) + "\n");
  return exit_code;
}

int run_hook() {
  sys::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
  receipt::Signer signer;
  signer.start_early();
  // OpenSSL takes a millisecond to set itself up, which is free before the state has come.
  digest::of_bytes({});
  const json::Document state("the container's state", sys::read_all(STDIN_FILENO));
  const json::Node expectation = state.root()[messages::kExpectationKey];
  if (!expectation) {
    sys::fail(
        "this container carries a plan (io.runwax.*), and its runtime is not runwax, so nothing "
        "would enforce it; run it with --runtime=runwax");
  }
  try {
    return answer(json::object({{"anchor", attest(expectation, signer).text()}}), 0);
  } catch (const Refusal& refusal) {
    return answer(json::object({{"refusal", json::object({{"code", refusal.reason_code()},
                                                          {"cause", refusal.cause()},
                                                          {"remedy", refusal.remedy()},
                                                          {"public", refusal.public_message()}})}}),
                  1);
  }
}

}  // namespace
}  // namespace runwax::hook

int main() {
  try {
    // Without OpenSSL's clean-up, for which the workload would wait.
    ::_exit(runwax::hook::run_hook());
  } catch (const std::exception& error) {
    runwax::sys::log_error(error.what());
    return 1;
  }
}
