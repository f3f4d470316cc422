#include "runwax/supervisor/attestation.hpp"

#include "runwax/messages/hook.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/runtime/process_settings.hpp"
#include "runwax/supervisor/nesting.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/install.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::supervisor {
namespace {

// Enough to hash an executable of several GiB on a busy machine.
constexpr std::chrono::minutes kHookTimeout{2};

json::Value expect_mount(const layout::Placement& placement) {
  const struct stat status = sys::stat_fd(placement.mount.get());
  return json::object({{"target", placement.target},
                       {"identity", json::array({status.st_dev, status.st_ino})},
                       {"writable", placement.writable},
                       {"executable", placement.executable},
                       {"private", placement.kind == layout::Placement::Kind::kPrivate},
                       {"copy", placement.kind == layout::Placement::Kind::kCopy},
                       {"live", placement.kind == layout::Placement::Kind::kLive}});
}

json::Value expect_rlimits(const spec::Process& process) {
  json::Value limits = json::array();
  for (const spec::Rlimit& limit : process.rlimits) {
    limits.push(json::array({limit.resource, limit.soft, limit.hard}));
  }
  return limits;
}

uint64_t inherited_filters() {
  const std::string status = sys::read_file(AT_FDCWD, "/proc/self/status");
  return sys::parse_number<uint64_t>(sys::find_field(status, "Seccomp_filters").value_or(""))
      .value_or(0);
}

[[noreturn]] void refuse_hook(std::string_view cause) {
  throw Refusal(code::kHookFailed, fmt::format("the receipt hook failed: {}", cause),
                "run `runwax doctor`", "the receipt hook failed");
}

json::Document read_verdict(const sys::CommandResult& result) {
  // Warnings come before it.
  const auto lines = sys::split(result.output, '\n');
  try {
    return {"its verdict", std::string(lines.empty() ? "" : lines.back())};
  } catch (const sys::Error&) {
    refuse_hook(result.success() ? "it signed nothing" : result.describe_failure());
  }
}

}  // namespace

json::Value expect_boundary(const plan::AcceptedPlan& plan, const messages::RunState& saved,
                            const cgroup::Cgroup& cgroup) {
  json::Value optional_controls = json::array(plan.optional_controls);
  if (plan.allow.nested_sandbox) {
    optional_controls.push("landlock");
  }
  return json::object({{"config_dir", saved.config_dir},
                       {"data_dir", saved.data_dir},
                       {"run", saved.run.to_json()},
                       {"cgroup", cgroup.to_json()},
                       {"limits", plan.limits.to_json()},
                       {"capabilities", plan.process_rules.capabilities},
                       {"nested_sandbox", plan.allow.nested_sandbox},
                       {"optional_controls", std::move(optional_controls)}});
}

json::Value expect_process(const spec::Config& config, const spec::Process& process,
                           const plan::VariableNames& variables, json::Value streams) {
  const std::span<const std::string> arguments(process.args);
  return json::object(
      {{"argument_count", arguments.size()},
       {"command", messages::digest_words(arguments).text()},
       {"later_arguments", messages::digest_words(arguments.subspan(1)).text()},
       {"environment", messages::digest_words(runtime::without_repeats(process.env)).text()},
       {"variables", variables.to_json()},
       {"uid", process.user.uid},
       {"gid", process.user.gid},
       {"rlimits", expect_rlimits(process)},
       {"streams", std::move(streams)},
       {"filters", inherited_filters() + (config.seccomp ? 2 : 1)}});
}

json::Value expect_start(const plan::AcceptedPlan& plan, const layout::Layout& layout,
                         const layout::Grants& grants, const std::optional<digest::Digest>& image) {
  json::Value mounts = json::array();
  json::Value private_paths = json::array();
  for (const layout::Placement& placement : layout.placements()) {
    mounts.push(expect_mount(placement));
    if (placement.kind == layout::Placement::Kind::kPrivate && placement.writable) {
      private_paths.push(placement.target);
    }
  }
  json::Value executables = json::array();
  for (const digest::Digest& digest : plan.executables) {
    executables.push(digest.text());
  }
  const bool scratch = plan.rootfs_mode == policy::RootfsMode::kScratch;
  return json::object(
      {{"mounts", std::move(mounts)},
       {"executables", std::move(executables)},
       {"fields",
        json::object(
            {{"image", json::object({{"claimed", plan.claimed_image},
                                     {"digest", image ? image->text() : json::Value()}})},
             {"rootfs", scratch ? "scratch" : "readonly"},
             {"private", std::move(private_paths)},
             {"withheld", json::array(plan.substitutes.withheld)},
             {"proxy", plan.proxy ? json::object({{"resolves_names", plan.proxy->resolves_names}})
                                  : json::Value()},
             {"given_up", given_up_for_nesting(plan)},
             {"grants", grants.description()}})}});
}

ReceiptHook::ReceiptHook() {
  const std::string path = sys::receipt_hook_path();
  try {
    process_.emplace(sys::Command{path, {path}, std::vector<std::string>{}});
  } catch (const sys::Error& error) {
    failure_ = error.what();
  }
}

void ReceiptHook::attest(json::Value oci_state, json::Value expectation) {
  if (!process_) {
    refuse_hook(failure_);
  }
  oci_state.add(std::string(messages::kExpectationKey), std::move(expectation));
  const sys::CommandResult result = process_->finish(json::dump(oci_state), kHookTimeout);
  process_.reset();
  const json::Document answer = read_verdict(result);
  if (const json::Value& refusal = answer.value()["refusal"]; !refusal.is_null()) {
    throw Refusal(refusal["code"].text(), refusal["cause"].text(), refusal["remedy"].text(),
                  refusal["public"].text());
  }
  if (!result.success() || !receipt::Anchor::parse(answer.value()["anchor"].text())) {
    refuse_hook(result.describe_failure());
  }
}

}  // namespace runwax::supervisor
