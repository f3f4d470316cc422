#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <cstdlib>
#include <unordered_map>

#include "runwax/runtime/process_settings.hpp"
#include "runwax/seccomp/filter.hpp"
#include "runwax/spec/extensions.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/selinux.hpp"
#include "runwax/sys/text.hpp"
#include "steps.hpp"

namespace runwax::runtime {
namespace {

bool apparmor_enabled() {
  const sys::Fd flag = sys::try_open(AT_FDCWD, "/sys/module/apparmor/parameters/enabled", O_RDONLY);
  return flag && sys::read_all(flag.get()).starts_with('Y');
}

spec::CapabilitySet kernel_capabilities() {
  spec::CapabilitySet all = spec::known_capabilities();
  for (int last = std::bit_width(all) - 1; last > 0 && ::prctl(PR_CAPBSET_READ, last) < 0; --last) {
    if (errno != EINVAL) {
      sys::fail_with(errno, "ask which capabilities the kernel has");
    }
    all >>= 1;
  }
  return all;
}

std::vector<std::string> workload_environment(const Workload& workload) {
  std::vector<std::string> env = workload.process.env;
  if (workload.options.listen_fds > 0) {
    std::erase_if(env, [](const std::string& entry) { return entry.starts_with("LISTEN_PID="); });
    env.push_back(fmt::format("LISTEN_FDS={}", workload.options.listen_fds));
    if (const char* names = std::getenv("LISTEN_FDNAMES")) {
      env.push_back(fmt::format("LISTEN_FDNAMES={}", names));
    }
  }
  return without_repeats(env);
}

void add_scheduling_steps(launch::Steps& steps, const Workload& workload) {
  const spec::Process& process = workload.process;
  if (workload.config.personality) {
    steps.add("linux.personality", launch::SetPersonality{*workload.config.personality});
  }
  if (workload.config.memory_policy) {
    steps.add("linux.memoryPolicy", launch::SetMemoryPolicy{*workload.config.memory_policy});
  }
  if (process.scheduler) {
    // The kernel says no more than EPERM.
    const bool confined =
        process.scheduler->policy == SCHED_DEADLINE && !workload.config.resources.cpu.cpus.empty();
    steps.add(confined ? "process.scheduler (this process scheduler can't be used together with "
                         "AllowedCPUs, here linux.resources.cpu.cpus)"
                       : "process.scheduler",
              launch::SetScheduler{*process.scheduler});
  }
  if (process.io_priority) {
    steps.add("process.ioPriority", launch::SetIoPriority{*process.io_priority});
  }
}

launch::LoadFilter filter_step(const spec::Seccomp& profile, const std::string& cache_directory) {
  // Only a tracer can take a descriptor from a process that is not dumpable.
  const bool sends_listener =
      !profile.listener_path.empty() && !sys::has_capability(CAP_SYS_PTRACE);
  for (const spec::SeccompRule& rule : profile.rules) {
    if (sends_listener && rule.action == "SCMP_ACT_NOTIFY" &&
        sys::contains(rule.names, "sendmsg")) {
      sys::fail(
          "linux.seccomp.syscalls: SCMP_ACT_NOTIFY for sendmsg needs a caller with CAP_SYS_PTRACE");
    }
  }
  seccomp::Filter filter = seccomp::compile(profile, cache_directory);
  return {std::move(filter.program), filter.flags, sends_listener};
}

// The filter comes last, so that a profile need allow little for our sake. Loading it takes
// no-new-privileges or CAP_SYS_ADMIN, which is then dropped under the filter.
void add_privilege_steps(launch::Steps& steps, const Workload& workload, Additions& additions) {
  const spec::Process& process = workload.process;
  const spec::Capabilities capabilities = grantable_capabilities(
      process,
      workload.has_all_capabilities ? kernel_capabilities() : sys::effective_capabilities());
  const bool keeps_admin = workload.config.seccomp && !process.no_new_privileges;
  // No receipt names the caller's groups, so an `exec` in a run never gets them.
  const bool keeps_groups =
      !workload.supervised && spec::is_switched_on(workload.config, spec::kKeepGroupsKey);
  steps.add("",
            launch::BecomeUser{process.user, capabilities, process.cwd, keeps_admin, keeps_groups});
  steps.add("", launch::FindExecutable{process.args.at(0)});
  if (process.no_new_privileges) {
    steps.add("process.noNewPrivileges", launch::DenyNewPrivileges{});
  }
  steps.append(std::move(additions.confinement));
  if (workload.config.seccomp) {
    steps.add("linux.seccomp", filter_step(*workload.config.seccomp, workload.cache_directory));
  }
  if (keeps_admin) {
    steps.add("", launch::SetCapabilities{capabilities});
  }
}

}  // namespace

// The spec asks for a warning, not a failure, where a capability cannot be granted.
spec::Capabilities grantable_capabilities(const spec::Process& process,
                                          spec::CapabilitySet available) {
  const spec::Capabilities wanted = process.capabilities.value_or(spec::Capabilities{});
  spec::Capabilities granted{.bounding = wanted.bounding & available,
                             .effective = wanted.effective & wanted.permitted & available,
                             .permitted = wanted.permitted & available,
                             .inheritable = wanted.inheritable & available};
  granted.ambient = wanted.ambient & granted.permitted & granted.inheritable;
  const auto warn = [](std::string_view set, spec::CapabilitySet missing) {
    if (missing != 0) {
      sys::log_warning(fmt::format("process.capabilities.{}: cannot grant {}", set,
                                   sys::join(spec::capability_names(missing), ", ")));
    }
  };
  warn("permitted", wanted.permitted & ~granted.permitted);
  // Each is named once, though engines list it in all three sets.
  const spec::CapabilitySet unnamed = available | ~wanted.permitted;
  warn("effective", wanted.effective & unnamed & ~granted.effective);
  warn("bounding", wanted.bounding & unnamed & ~granted.bounding);
  warn("inheritable", wanted.inheritable & ~granted.inheritable);
  if (const spec::CapabilitySet missing = wanted.ambient & ~granted.ambient; missing != 0) {
    sys::log_warning(
        fmt::format("process.capabilities.ambient: can't raise ambient capability {}: it must be "
                    "permitted and inheritable too",
                    sys::join(spec::capability_names(missing), ", ")));
  }
  return granted;
}

std::vector<std::string> without_repeats(const std::vector<std::string>& env) {
  std::vector<std::string> unique;
  std::unordered_map<std::string_view, size_t> places;
  for (const std::string_view entry : env) {
    const auto [place, is_new] =
        places.try_emplace(entry.substr(0, entry.find('=')), unique.size());
    if (is_new) {
      unique.emplace_back(entry);
    } else {
      unique[place->second] = entry;
    }
  }
  return unique;
}

void add_privileged_settings(launch::Steps& steps, const spec::Process& process,
                             bool enters_user_namespace) {
  if (process.oom_score_adj) {
    steps.add("process.oomScoreAdj",
              launch::WriteProcFile{"self/oom_score_adj", std::to_string(*process.oom_score_adj)});
  }
  for (const spec::Rlimit& limit : process.rlimits) {
    rlimit now{};
    if (enters_user_namespace &&
        ::getrlimit(static_cast<__rlimit_resource>(limit.resource), &now) == 0 &&
        now.rlim_max < limit.hard) {
      steps.add("process.rlimits", launch::SetRlimit{limit, true});
    }
  }
}

void add_label_steps(launch::Steps& steps, const spec::Process& process) {
  if (!process.apparmor_profile.empty() && apparmor_enabled()) {
    steps.add("process.apparmorProfile", launch::WriteProcFile{"thread-self/attr/apparmor/exec",
                                                               "exec " + process.apparmor_profile});
  } else if (!process.apparmor_profile.empty() && process.apparmor_profile != "unconfined") {
    sys::fail("process.apparmorProfile: AppArmor is not enabled on this host; remove the profile");
  }
  if (!process.selinux_label.empty()) {
    sys::with_context("process.selinuxLabel",
                      [&] { sys::require_usable_label(process.selinux_label); });
    steps.add("process.selinuxLabel",
              launch::WriteProcFile{"thread-self/attr/exec", process.selinux_label});
  }
}

void add_keyring_steps(launch::Steps& steps, const spec::Process& process, const std::string& id) {
  if (!process.selinux_label.empty()) {
    steps.add("process.selinuxLabel",
              launch::WriteProcFile{"thread-self/attr/keycreate", process.selinux_label});
  }
  steps.add("", launch::JoinKeyring{"_ses." + id});
}

void add_workload_steps(launch::Launch& launch, const Workload& workload, Additions& additions) {
  const spec::Process& process = workload.process;
  const std::array<int, 3> stdio = additions.stdio.value_or(workload.options.stdio);
  launch.preserved_fds = workload.options.listen_fds + workload.options.preserved_fds;
  for (const auto& fds : {std::vector<int>(stdio.begin(), stdio.end()), additions.descriptors,
                          additions.confinement_descriptors}) {
    launch.borrowed.insert(launch.borrowed.end(), fds.begin(), fds.end());
  }

  launch::Steps& steps = launch.steps;
  steps.add("", launch::PrepareEnvironment{workload_environment(workload), process.user.uid,
                                           workload.options.listen_fds > 0});
  steps.append(std::move(additions.before_workload));
  steps.add("", launch::TakeStdio{stdio});
  steps.add("", launch::CloseDescriptors{additions.confinement_descriptors});
  for (const spec::Rlimit& limit : process.rlimits) {
    steps.add("process.rlimits", launch::SetRlimit{limit});
  }
  add_scheduling_steps(steps, workload);
  add_privilege_steps(steps, workload, additions);
  steps.add("", launch::AwaitStart{});
}

}  // namespace runwax::runtime
