#include "runwax/runtime/exec.hpp"

#include <linux/capability.h>
#include <sched.h>

#include <algorithm>

#include "duties.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/procfs.hpp"
#include "steps.hpp"

namespace runwax::runtime {
namespace {

void take_initial_affinity(const spec::NumberMask& cpus) {
  if (!cpus.empty()) {
    sys::check(::sched_setaffinity(0, cpus.size() * sizeof(unsigned long),
                                   reinterpret_cast<const cpu_set_t*>(cpus.data())),
               "process.execCPUAffinity.initial: set the CPU affinity");
  }
}

// All that needs the host's /proc or cgroups happens before the container can see the process.
void add_entry_steps(launch::Launch& launch, const Container& container, const ExecRequest& request,
                     Destination destination, bool enters_user_namespace) {
  const spec::Process& process = request.process;
  launch::Steps& prelude = launch.prelude;
  add_cgroup_entry(launch, prelude,
                   container.cgroup().handles_beside(container.pid(), request.cgroups));
  if (!process.final_affinity.empty() || process.initial_affinity.empty()) {
    prelude.add("process.execCPUAffinity.final", launch::SetAffinity{process.final_affinity});
  }
  add_privileged_settings(prelude, process, enters_user_namespace);
  add_label_steps(prelude, process);
  prelude.add("", launch::DenyInspection{});

  launch::JoinNamespaces joined;
  for (auto& [kind, file] : destination.namespaces) {
    joined.namespaces.push_back({launch.keep(std::move(file)), kind.flag, std::string(kind.name)});
  }
  prelude.add("", std::move(joined));
  if (destination.root) {
    prelude.add("", launch::AdoptRoot{launch.keep(std::move(destination.root))});
  }
  if (enters_user_namespace) {
    prelude.add("process.user", launch::BecomeNamespaceOwner{process.user.uid, process.user.gid});
  }
  if (container.record().own_keyring) {
    add_keyring_steps(prelude, process, container.id());
  }
}

}  // namespace

OpenNamespaces foreign_namespaces(pid_t process) {
  OpenNamespaces foreign;
  for (const spec::NamespaceKind& kind : spec::namespace_kinds()) {
    const auto own = sys::try_stat_target(fmt::format("/proc/self/ns/{}", kind.file));
    if (!own) {
      continue;  // the kernel has no such kind
    }
    sys::Fd file =
        sys::open_file(AT_FDCWD, fmt::format("/proc/{}/ns/{}", process, kind.file), O_RDONLY);
    if (!sys::same_file(*own, sys::stat_fd(file.get()))) {
      foreign.emplace_back(kind, std::move(file));
    }
  }
  return foreign;
}

Destination destination_of(const Container& container, const spec::Config& config) {
  const state::Sighting sighting = container.look();
  if (!sys::has_capability(CAP_SYS_PTRACE) && container.status() == Status::kCreated) {
    sys::fail(
        "cannot exec in a created container without CAP_SYS_PTRACE, since its process is closed to "
        "inspection; start it first");
  }
  Destination destination{foreign_namespaces(container.pid())};
  if (!config.has_namespace(CLONE_NEWNS)) {
    destination.root =
        sys::open_file(AT_FDCWD, fmt::format("/proc/{}/root", container.pid()), O_PATH);
  }
  // If it lives now, the PID was its own all along.
  if (!sighting.pidfd || sys::wait_readable(sighting.pidfd.get(), std::chrono::milliseconds(0))) {
    sys::fail("cannot exec in a stopped container");
  }
  return destination;
}

void inherit_settings(spec::Process& process, const spec::Config& config) {
  if (!config.process) {
    return;
  }
  const spec::Process& first = *config.process;
  const auto inherit = [&](auto member) {
    if (!(process.*member)) {
      process.*member = first.*member;
    }
  };
  const auto inherit_list = [&](auto member) {
    if ((process.*member).empty()) {
      process.*member = first.*member;
    }
  };
  inherit(&spec::Process::capabilities);
  inherit(&spec::Process::oom_score_adj);
  inherit(&spec::Process::scheduler);
  inherit(&spec::Process::io_priority);
  inherit_list(&spec::Process::rlimits);
  inherit_list(&spec::Process::apparmor_profile);
  inherit_list(&spec::Process::selinux_label);
  if (process.initial_affinity.empty() && process.final_affinity.empty()) {
    process.initial_affinity = first.initial_affinity;
    process.final_affinity = first.final_affinity;
  }
  if (!process.user.umask) {
    process.user.umask = first.user.umask;
  }
}

std::unique_ptr<PendingProcess> prepare_exec(const Container& container, const spec::Config& config,
                                             const ExecRequest& request, Destination destination,
                                             Additions additions) {
  const spec::Process& process = request.process;
  const bool enters_user_namespace =
      std::any_of(destination.namespaces.begin(), destination.namespaces.end(),
                  [](const auto& entry) { return entry.first.flag == CLONE_NEWUSER; });
  const std::array<int, 3> stdio = additions.stdio.value_or(request.options.stdio);
  take_initial_affinity(process.initial_affinity);

  launch::Launch launch;
  add_entry_steps(launch, container, request, std::move(destination), enters_user_namespace);
  const size_t entry_descriptors = launch.borrowed.size();
  launch.steps.add("", launch::AwaitRuntime{});
  launch.steps.add("", launch::AdoptRoot{});
  if (process.terminal) {
    launch.steps.add("process.terminal",
                     launch::OpenTerminal{process.console_size, process.user.uid});
  }
  add_workload_steps(
      launch,
      {config, process, request.options, state::cache_directory(container.entry().root()),
       enters_user_namespace || additions.nests_user_namespace, container.record().supervised},
      additions);
  launch.steps.add("", launch::Execute{process.args});
  launch.prelude.add("", launch::CloseDescriptors{
                             {launch.borrowed.begin() + static_cast<ptrdiff_t>(entry_descriptors),
                              launch.borrowed.end()}});

  auto pending = std::make_unique<PendingProcess>(std::move(launch));
  const pid_t pid = pending->pid();
  pending->proceed();
  pending->await_ready({.pass_listener = [&](int listener) {
    send_seccomp_listener(config, container.oci_state(Status::kRunning, container.pid()), pid,
                          listener);
  }});
  if (!process.terminal && (process.user.uid != 0 || enters_user_namespace)) {
    give_pipes_to_user(pid, process.user.uid, stdio);
  }
  return pending;
}

}  // namespace runwax::runtime
