#include "runwax/plan/accepted_plan.hpp"

#include "runwax/plan/annotations.hpp"
#include "runwax/plan/config_keys.hpp"
#include "runwax/plan/config_rules.hpp"
#include "runwax/plan/pod.hpp"
#include "runwax/plan/podman_image.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/policy/secrets.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/passwd.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::plan {
namespace {

std::optional<Plan> judge_plan(const site::Site& site, const Fence& fence,
                               const spec::StringPairs& annotations, Problems& problems) {
  const auto policy = policy::parse_policy(site.policy_document, problems);
  if (!policy) {
    read_request(annotations, problems);
    return std::nullopt;
  }
  auto plan = resolve_plan(*policy, site.config.path(), &site.data, annotations, problems);
  if (plan) {
    for (Grant& grant : plan->grants) {
      problems.attempt([&] { open_origin(grant, site.data, fence); });
    }
    for (const auto& secret : plan->secrets) {
      // The guard is a fork of this process, so a brokered value must never be in its memory.
      if (secret.second.for_.empty()) {
        problems.attempt([&] { policy::read_secret(secret.first, secret.second); });
      }
    }
    if (!plan->brokered().empty()) {
      problems.attempt([&] { require_trusty_ca_file(*policy, fence); });
    }
    problems.attempt([&] { require_signer_unwritable(site, *policy, fence); });
    if (plan->proxy && !plan->egress.empty()) {
      problems.attempt([&] { policy::read_proxy_credentials(*plan->proxy); });
    }
  }
  return plan;
}

void require_this_container(const spec::Config& config) {
  if (!find_annotation(config.annotations, kContainerKey)) {
    return;
  }
  if (!pod_uid(config)) {
    throw Refusal(
        code::kAnnotationInvalid,
        fmt::format("{} is set, and the container is in no Kubernetes pod", kContainerKey),
        "remove it, from the image too");
  }
  if (asks_for_no_plan(config)) {
    throw Refusal(code::kPlanRequired,
                  "the pod's plan is for another container, and the policy has require_plan",
                  fmt::format("remove {}, so that the plan is for all of them", kContainerKey));
  }
}

void require_judgeable(const spec::Config& config) {
  const size_t rules = config.resources.devices.size();
  if (std::max({config.mounts.size(), config.devices.size(), rules}) > kMaxMounts) {
    throw Refusal(
        code::kConfigInvalid,
        fmt::format("the config has more than the limit of {} mounts or devices", kMaxMounts),
        "ask for fewer");
  }
  require_unprivileged(config);
}

std::string home_in_image(const AcceptedPlan& plan, const spec::Process& process) {
  if (const auto set = spec::find_variable(plan.env, "HOME")) {
    return std::string(*set);
  }
  if (const auto set = spec::find_variable(process.env, "HOME"); set && !set->empty()) {
    return std::string(*set);
  }
  if (!plan.rootfs) {
    return {};
  }
  try {
    const sys::Root rootfs(sys::duplicate(plan.rootfs.get()));
    return sys::find_image_user(rootfs, process.user.uid).value_or(sys::PasswdEntry{}).home;
  } catch (const sys::Error& error) {
    throw Refusal(code::kConfigInvalid, error.what(), "set HOME, or mend the image");
  }
}

Home choose_home(const AcceptedPlan& plan, const spec::Process& process) {
  const auto usable = [&](const std::string& path) {
    return path.starts_with('/') && !policy::is_system_path(path) &&
           std::none_of(plan.grants.begin(), plan.grants.end(),
                        [&](const Grant& grant) { return sys::path_within(path, grant.target); });
  };
  const std::string asked = sys::clean_path(home_in_image(plan, process));
  if (usable(asked)) {
    return {asked, /*copy_image=*/asked != "/tmp", asked};
  }
  for (const char* path : {"/home/runwax", "/tmp/home"}) {
    if (usable(path)) {
      return {path, /*copy_image=*/false, asked};
    }
  }
  throw Refusal(code::kGrantOverlap, "the grants leave no place for a home directory",
                "set HOME to a directory outside them");
}

void judge_first_process(AcceptedPlan& plan, Problems& problems) {
  if (!plan.config.process) {
    throw Refusal(code::kConfigInvalid, "the config has no process", "add one");
  }
  const spec::Process asked = *plan.config.process;
  plan.home = choose_home(plan, asked);
  plan.process_rules = {.allow_exec = plan.allow.exec,
                        .expires = plan.expires,
                        .capabilities = default_capabilities() | plan.allow.capabilities,
                        .env = plan.env,
                        .home = plan.home.path,
                        .apparmor_profile = asked.apparmor_profile,
                        .selinux_label = asked.selinux_label};
  JudgedProcess judged = judge_process(plan.process_rules, asked, problems);
  plan.config.process = std::move(judged.process);
  plan.variables = std::move(judged.variables);
}

// Leaves out what is no string, where parsing the config fails.
spec::StringPairs readable_annotations(const json::Document& document) {
  spec::StringPairs annotations;
  const json::Value& map = document.value()["annotations"];
  for (size_t index = 0; index < map.keys().size(); ++index) {
    if (map.items()[index].kind() == json::Kind::kString) {
      annotations.emplace_back(map.keys()[index], map.items()[index].text());
    }
  }
  return annotations;
}

}  // namespace

const spec::Process& AcceptedPlan::process() const {
  if (!config.process) {
    sys::fail("the plan has no process");
  }
  return *config.process;
}

std::unique_ptr<const AcceptedPlan> judge(const site::Site& site, const json::Document& document,
                                          const spec::Config& config, Problems& problems) {
  const Fence fence(site);
  const std::optional<ListedImage> listed = find_podmans_image(config);
  if (listed) {
    problems.attempt([&] { require_no_annotation_from_image(document, config, *listed); });
  }
  problems.attempt([&] { require_this_container(config); });
  auto resolved = judge_plan(site, fence, config.annotations, problems);
  require_judged_keys(document.value(), problems);
  const size_t earlier = problems.count();
  problems.attempt([&] { require_judgeable(config); });
  // The rest of a privileged container's faults would only repeat that one.
  if (!resolved || problems.count() > earlier || problems.full()) {
    return nullptr;
  }
  AcceptedPlan plan(std::move(*resolved));
  plan.config = config;
  for (spec::Mount& mount : plan.config.mounts) {
    mount.destination = sys::clean_path(mount.destination);
  }
  plan.claimed_image = find_claimed_image(config, listed ? &*listed : nullptr);
  problems.attempt([&] { plan.rootfs = open_rootfs(config.rootfs, fence); });
  judge_extensions(plan, problems);
  judge_namespaces(plan.config, problems);
  judge_devices(plan, problems);
  judge_mounts(plan, fence, problems);
  problems.attempt([&] { require_ca_file_unretained(plan, fence); });
  problems.attempt([&] { require_signer_unretained(site, plan, fence); });
  judge_hooks(plan, problems);
  judge_settings(plan, problems);
  problems.attempt([&] { judge_first_process(plan, problems); });
  problems.attempt([&] { require_fit_to_nest(plan); });
  return problems.count() > 0 ? nullptr : std::make_unique<const AcceptedPlan>(std::move(plan));
}

std::optional<Plan> judge_annotations(const site::Site& site, const spec::StringPairs& annotations,
                                      Problems& problems) {
  auto plan = judge_plan(site, Fence(site), annotations, problems);
  if (problems.count() > 0) {
    return std::nullopt;
  }
  return plan;
}

spec::Config parse_planned_config(const json::Document& document, const std::string& bundle) {
  try {
    return spec::parse_config(document, bundle);
  } catch (const sys::Error& error) {
    throw Refusal(code::kConfigInvalid, error.what(), "correct the bundle's config.json",
                  "config.json is invalid");
  }
}

RefusedPlan describe_refused_plan(const site::Site& site, const json::Document& document) {
  const spec::StringPairs annotations = readable_annotations(document);
  Problems problems;
  const auto policy = policy::parse_policy(site.policy_document, problems);
  const auto plan =
      policy ? resolve_plan(*policy, site.config.path(), &site.data, annotations, problems)
             : std::nullopt;
  if (plan && problems.count() == 0) {
    return plan->describe();
  }
  // A name that the policy does not know may be anything, so it stays out.
  const Request request = read_request(annotations, problems = {});
  if (plan || request.label) {
    return Outline{.template_ = plan ? std::optional(plan->template_name) : std::nullopt,
                   .label = request.label,
                   .agent = json::unless_default(plan ? plan->agent.value_or("") : "")};
  }
  return std::nullopt;
}

}  // namespace runwax::plan
