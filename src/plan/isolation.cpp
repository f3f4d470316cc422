#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <climits>

#include "runwax/plan/annotations.hpp"
#include "runwax/plan/config_rules.hpp"
#include "runwax/plan/pod.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/spec/extensions.hpp"
#include "runwax/sys/install.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

// The rules for namespaces, hooks, annotations and the remaining settings of `linux`.
namespace runwax::plan {
namespace {

// The kernel gives the first namespaces these fixed inode numbers.
constexpr ino_t kFirstIpcNamespace = 0xEFFFFFFF;
constexpr ino_t kFirstUtsNamespace = 0xEFFFFFFE;

bool same_target(const std::string& one, const std::string& other) {
  const auto first = sys::try_stat_target(one);
  const auto second = sys::try_stat_target(other);
  return first && second && sys::same_file(*first, *second);
}

bool is_host_namespace(const spec::Namespace& joined) {
  const auto status = sys::try_stat_target(joined.path);
  return same_target(joined.path, fmt::format("/proc/self/ns/{}", joined.kind.file)) ||
         (status && (status->st_ino == kFirstIpcNamespace || status->st_ino == kFirstUtsNamespace));
}

std::string way_to_own(const spec::NamespaceKind& kind, bool in_pod) {
  const auto leave_out = [&](std::string_view of_pod) {
    return fmt::format("leave out {}, so that it gets its own",
                       in_pod ? std::string(of_pod) : fmt::format("--{}", kind.name));
  };
  switch (kind.flag) {
    case CLONE_NEWPID:
      return leave_out("hostPID and shareProcessNamespace");
    case CLONE_NEWIPC:
      return leave_out("hostIPC");
    case CLONE_NEWUTS:
      return leave_out("hostNetwork");
    default:
      return "ask for a new one in linux.namespaces";
  }
}

void require_replaceable(const spec::NamespaceKind& kind, const spec::Namespace* asked,
                         bool in_pod) {
  const bool joined = asked != nullptr && !asked->path.empty();
  const bool pod_shares_it = kind.flag == CLONE_NEWIPC || kind.flag == CLONE_NEWUTS;
  const bool host =
      asked == nullptr ? kind.flag != CLONE_NEWTIME : joined && is_host_namespace(*asked);
  if (!host && (!joined || pod_shares_it)) {
    return;
  }
  throw Refusal(code::kNamespaceDenied,
                fmt::format("the container would share {} {} namespace",
                            host ? "the host's" : "another's", kind.name),
                way_to_own(kind, in_pod));
}

// A run leaves the engine's network whichever it is. For the usual one that goes without saying,
// but whoever names the host's or a container's expects to reach something there.
void require_usual_network(const spec::Config& config) {
  const spec::Namespace* asked = config.find_namespace(CLONE_NEWNET);
  // An engine that means the host's network says how names are resolved there. A config that only
  // lacks the namespace, as that of `spec --rootless` does, has no such mount.
  const bool is_hosts = asked == nullptr ? std::ranges::count(config.mounts, "/etc/resolv.conf",
                                                              &spec::Mount::destination) > 0
                                         : !asked->path.empty() && is_host_namespace(*asked);
  const bool in_pod = find_annotation(config.annotations, "io.kubernetes.cri-o.SandboxID") ||
                      find_annotation(config.annotations, "io.kubernetes.cri.sandbox-id");
  const bool is_containers = asked != nullptr && asked->path.starts_with("/proc/") && !in_pod;
  // A pod with hostNetwork has the host's UTS namespace too, and is refused for that.
  if (!pod_uid(config) && (is_hosts || is_containers)) {
    throw Refusal(code::kNamespaceDenied,
                  fmt::format("the container asks for {} network, and a run has only its own",
                              is_hosts ? "the host's" : "another container's"),
                  "give --network=none, and reach a server by io.runwax.plan.egress (a local one "
                  "needs a rule with ;private) or be reached by io.runwax.plan.publish");
  }
}

// containerd names a pod in its sandbox alone. A new namespace would show the node's name.
std::string name_of_pod(const spec::Config& config) {
  const std::string_view name =
      config.process ? spec::find_variable(config.process->env, "HOSTNAME").value_or("") : "";
  return std::string(name.empty() || name.size() > HOST_NAME_MAX ? "localhost" : name);
}

// dockerd's way to plug its network in, which a planned run does not get. A wrong guess exposes
// nothing, since the hook is never run.
bool is_dockers_network_hook(const spec::Hook& hook) {
  return !hook.args.empty() && hook.args.front() == "libnetwork-setkey";
}

void require_allowed_hook(const spec::Hook& hook, spec::HookStage stage,
                          const policy::Allowances& allow) {
  // Its path is looked up in the image, so it would run the image's code before any receipt.
  if (stage == spec::HookStage::kStartContainer) {
    throw Refusal(code::kHookDenied, fmt::format("{} would run a program of the image", hook.key),
                  "remove it, or move it to another stage");
  }
  if (!sys::contains(allow.hooks, hook.path)) {
    throw Refusal(code::kHookDenied,
                  fmt::format("{} would run {}", hook.key, sys::quoted(hook.path)),
                  fmt::format("remove it from the engine's hooks directory, or add {} to the "
                              "template's \"allow\"",
                              sys::quoted("hook:" + hook.path)),
                  fmt::format("{} is not a hook that the template allows", hook.key));
  }
}

// A raw cgroup file must not undo a limit of the plan.
bool undoes_limit(const std::string& file, std::string_view value, const policy::Limits& limits) {
  const bool memory =
      file == "memory.max" || (file == "memory.swap.max" && sys::trim(value) != "0");
  return file.starts_with("cgroup.") || (limits["memory"] && memory) ||
         (limits["pids"] && file == "pids.max");
}

// An image can set annotations. A scope's properties can start units or reboot the host.
void judge_annotation(const spec::Config& config, std::string_view key, std::string_view value) {
  const auto refuse = [&](std::string_view fault, std::string_view remedy) {
    throw Refusal(code::kSettingDenied,
                  fmt::format("the annotation {} {}", sys::quoted(key), fault), remedy);
  };
  constexpr std::string_view kRemove = "remove it from the command line or from the image";
  if (spec::why_unsupported(config, key, value)) {
    refuse("is not supported", kRemove);
  }
  if (spec::steers_systemd(key)) {
    refuse("would instruct the host's systemd", kRemove);
  }
  if (key == spec::kKeepGroupsKey && spec::is_switched_on(config, key)) {
    refuse("would give the workload the caller's groups", "leave out --group-add keep-groups");
  }
  if (key == spec::kLabelOptionKey && value != "context") {
    refuse("would let the workload's files have other labels",
           "leave out --security-opt label=nested");
  }
}

// A run has a view, or a file of its own, in place of each bind mount.
void judge_bind_options(const spec::Mount& mount) {
  const std::vector<std::string> links = mount.options.links.words();
  if (const auto word = links.empty() ? spec::unknown_bind_option(mount) : links.front()) {
    throw refuse_mount(
        code::kMountDenied, mount,
        fmt::format("has the option {}", sys::quoted(word->substr(0, word->find('=')))),
        mount.options.links.copy_source ? "leave out no-dereference" : "leave that option out");
  }
}

// The plan says whether a view's files can be executed. podman repeats the flag of the source's
// filesystem unasked, so only a `noexec` beyond that is somebody's wish.
void judge_noexec(const spec::Mount& mount, const Grant& grant) {
  const bool forbids = (mount.options.flags & MS_NOEXEC) != 0 ||
                       (mount.options.recursive_set & MOUNT_ATTR_NOEXEC) != 0;
  struct statvfs source{};
  if (grant.exec && forbids && mount.is_bind() && mount.destination == grant.target &&
      ::statvfs(mount.source.c_str(), &source) == 0 && (source.f_flag & ST_NOEXEC) == 0) {
    throw refuse_mount(code::kGrantDenied, mount,
                       fmt::format("is noexec, and the files of grant {} can be executed",
                                   sys::quoted(grant.alias)),
                       "leave out :noexec, or ask for a sealed view that has no \"exec\"");
  }
}

}  // namespace

void require_unprivileged(const spec::Config& config) {
  const auto& rules = config.resources.devices;
  const bool all_devices = std::any_of(rules.begin(), rules.end(), [](const auto& rule) {
    return rule.allow && rule.type == 'a' && !rule.major && !rule.minor && rule.access != "m";
  });
  // Rootless, there are no device rules. Then every capability with nothing masked is the sign.
  constexpr spec::CapabilitySet kTelltale =
      (1U << CAP_SYS_ADMIN) | (1U << CAP_SYS_MODULE) | (1U << CAP_SYS_RAWIO) | (1U << CAP_SYS_BOOT);
  const bool all_capabilities = config.process && config.process->capabilities &&
                                (config.process->capabilities->bounding & kTelltale) == kTelltale;
  if (all_devices || (all_capabilities && config.masked_paths.empty()) ||
      find_annotation(config.annotations, "io.podman.annotations.privileged") == "TRUE") {
    throw Refusal(code::kPrivileged, "the container is privileged",
                  "leave out --privileged, and name what it needs in the template's \"allow\"");
  }
}

void judge_extensions(const AcceptedPlan& plan, Problems& problems) {
  const spec::Config& config = plan.config;
  for (const auto& annotation : config.annotations) {
    problems.attempt([&] { judge_annotation(config, annotation.first, annotation.second); });
  }
  for (const spec::Mount& mount : config.mounts) {
    problems.attempt([&] { judge_bind_options(mount); });
    for (const Grant& grant : plan.grants) {
      problems.attempt([&] { judge_noexec(mount, grant); });
    }
  }
}

void judge_namespaces(spec::Config& config, Problems& problems) {
  const spec::Namespace* uts = config.find_namespace(CLONE_NEWUTS);
  if (uts != nullptr && !uts->path.empty() && config.hostname.empty()) {
    config.hostname = name_of_pod(config);
  }
  problems.attempt([&] { require_usual_network(config); });
  std::vector<spec::Namespace> judged;
  for (const spec::NamespaceKind& kind : spec::namespace_kinds()) {
    const spec::Namespace* asked = config.find_namespace(kind.flag);
    if (kind.flag == CLONE_NEWUSER) {
      if (asked != nullptr) {
        judged.push_back(*asked);
      }
      continue;
    }
    if (kind.flag != CLONE_NEWNET && kind.flag != CLONE_NEWCGROUP) {
      problems.attempt([&] { require_replaceable(kind, asked, pod_uid(config).has_value()); });
    }
    if (asked != nullptr || kind.flag != CLONE_NEWTIME) {
      judged.push_back({.kind = kind});
    }
  }
  config.namespaces = judged;
}

void drop_receipt_hook(spec::Hooks& hooks) {
  for (std::vector<spec::Hook>& stage : hooks.stages) {
    std::erase_if(stage, [](const spec::Hook& hook) {
      // A path that the caller cannot look up may be one of the image's.
      return ::access(hook.path.c_str(), F_OK) == 0 &&
             same_target(hook.path, sys::receipt_hook_path());
    });
  }
}

void judge_hooks(AcceptedPlan& plan, Problems& problems) {
  drop_receipt_hook(plan.config.hooks);
  std::erase_if(plan.config.hooks.stages.at(static_cast<size_t>(spec::HookStage::kPrestart)),
                is_dockers_network_hook);
  for (size_t stage = 0; stage < plan.config.hooks.stages.size(); ++stage) {
    for (const spec::Hook& hook : plan.config.hooks.stages.at(stage)) {
      problems.attempt(
          [&] { require_allowed_hook(hook, static_cast<spec::HookStage>(stage), plan.allow); });
    }
  }
}

void judge_settings(AcceptedPlan& plan, Problems& problems) {
  spec::Config& config = plan.config;
  const auto refuse_if = [&](bool asked, std::string_view cause) {
    if (asked) {
      problems.add({code::kSettingDenied, cause, "leave that setting out"});
    }
  };
  refuse_if(!config.net_devices.empty(), "linux.netDevices would give the run a host's interface");
  refuse_if(config.intel_rdt.has_value(), "linux.intelRdt would change the host's cache classes");
  refuse_if(config.seccomp && !config.seccomp->listener_path.empty(),
            "linux.seccomp.listenerPath would let another process act for the workload");
  refuse_if((config.root_propagation & MS_SHARED) != 0,
            "linux.rootfsPropagation would share mounts with the host");
  refuse_if(plan.limits["memory"] && config.resources.memory.disable_oom_killer.value_or(false),
            "--oom-kill-disable would keep the memory limit from ending the run");
  for (const auto& [file, value] : config.resources.unified) {
    refuse_if(
        undoes_limit(file, value, plan.limits),
        fmt::format("linux.resources.unified sets {}, which is the plan's", sys::quoted(file)));
  }
  config.root_propagation = MS_PRIVATE | MS_REC;
  config.read_only_root = plan.rootfs_mode == policy::RootfsMode::kReadOnly;
}

void require_fit_to_nest(const AcceptedPlan& plan) {
  const spec::Config& config = plan.config;
  if (!plan.allow.nested_sandbox || !config.process || !sys::is_host_root()) {
    return;
  }
  // Any other user keeps only its ambient capabilities at exec.
  const uint32_t uid = config.process->user.uid;
  const auto held = config.process->capabilities.value_or(spec::Capabilities{});
  const bool has_capabilities = (uid == 0 ? held.permitted & held.bounding : held.ambient) != 0;
  const auto leads_to_root = [&](const spec::IdMapping& range) {
    return range.host_id == 0 && (range.container_id == uid || has_capabilities);
  };
  const auto& uids = config.id_mappings.uids;
  if (config.has_namespace(CLONE_NEWUSER) ? std::any_of(uids.begin(), uids.end(), leads_to_root)
                                          : uid == 0 || has_capabilities) {
    throw Refusal(code::kSettingDenied,
                  "nested-sandbox would let the host's root mount an unmasked /proc",
                  "run rootless, with --user and no --cap-add, or with --uidmap");
  }
}

}  // namespace runwax::plan
