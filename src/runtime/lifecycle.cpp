#include "runwax/runtime/lifecycle.hpp"

#include <csignal>

#include "fifos.hpp"
#include "runwax/init/init.hpp"
#include "runwax/runtime/pending_process.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/message.hpp"
#include "runwax/sys/process.hpp"

namespace runwax::runtime {
namespace {

constexpr std::chrono::seconds kTimeToDie{10};

// Returns when the workload has been executed, or has died.
void release_workload(Container& container) {
  const int directory = container.entry().fd();
  const sys::Fd report = sys::open_file(directory, kReportFifo, O_RDONLY | O_NONBLOCK);
  sys::check(::fcntl(report.get(), F_SETFL, 0), "prepare {}", kReportFifo);
  const sys::Fd trigger = sys::try_open(directory, kStartFifo, O_WRONLY | O_NONBLOCK);
  sys::check(trigger.get(), "cannot start a container that has stopped");
  sys::check(::unlinkat(directory, kStartFifo, 0), "remove {}", kStartFifo);
  sys::write_all(trigger.get(), "0");
  // A hook inside may take its time, and `delete --force` must be able to end it.
  container.entry().unlock();
  require_execution(sys::read_message<launch::Signal>(report.get()), container.record().supervised);
}

std::vector<spec::Hook> late_hooks(const Container& container, spec::HookStage stage) {
  if (!container.record().has_late_hooks) {
    return {};
  }
  return spec::parse_hooks(container.entry().load_config().root()["hooks"])[stage];
}

// The bundle may be gone by the time of `delete`.
std::string hook_directory(const Container& container) {
  return ::access(container.record().bundle.c_str(), X_OK) == 0 ? container.record().bundle : "";
}

void unmount_rootfs(const state::Record& record) {
  const auto top_mount = [&]() -> std::optional<uint64_t> {
    const sys::Fd rootfs = sys::try_open(AT_FDCWD, record.rootfs, O_PATH);
    return rootfs ? std::optional(sys::mount_id(rootfs.get())) : record.rootfs_covered;
  };
  // EINVAL: from another mount namespace, there is nothing to undo.
  if (record.rootfs_covered && top_mount() != record.rootfs_covered &&
      ::umount2(record.rootfs.c_str(), MNT_DETACH) < 0 && errno != EINVAL) {
    sys::fail_with(errno, "unmount {}", record.rootfs);
  }
}

state::Sighting look_or_fail(const Container& container) {
  state::Sighting sighting = container.look();
  if (sighting.liveness == state::Liveness::kUnknown) {
    container.fail_unknown();
  }
  return sighting;
}

}  // namespace

void require_created(const Container& container) {
  const Status status = container.known_status();
  if (status == Status::kStopped) {
    sys::fail("cannot start a container that has stopped");
  }
  if (status == Status::kRunning) {
    sys::fail("cannot start an already running container");
  }
  if (status != Status::kCreated) {
    sys::fail("cannot start a container in the {} state", status_name(status));
  }
}

void start(Container& container) {
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  const std::vector<spec::Hook> hooks = late_hooks(container, spec::HookStage::kPoststart);
  try {
    release_workload(container);
    for (const spec::Hook& hook : hooks) {
      init::run_hook(hook, json::dump(container.oci_state(Status::kRunning, container.pid())),
                     hook_directory(container));
    }
  } catch (const sys::Error&) {
    stop(container);
    throw;
  }
}

void kill(const Container& container, int signal, Reach reach) {
  const state::Sighting sighting = look_or_fail(container);
  // With no PID namespace of its own, the others outlive the first process.
  const bool whole_cgroup =
      reach == Reach::kAll || (signal == SIGKILL && !container.record().own_pid_namespace);
  if (whole_cgroup && container.has_cgroup() && container.cgroup().exists()) {
    if (!sighting.pidfd && reach != Reach::kAll && container.cgroup().processes().empty()) {
      sys::fail("container not running");
    }
    container.cgroup().signal_all(signal);
  } else if (!(sighting.pidfd && sys::send_signal(sighting.pidfd.get(), signal)) &&
             reach != Reach::kAll) {
    sys::fail("container not running");
  }
  // On v1 a frozen process does not even die.
  if (signal == SIGKILL && container.has_cgroup() && container.cgroup().frozen()) {
    container.cgroup().thaw();
  }
}

void stop(const Container& container) {
  const state::Sighting sighting = look_or_fail(container);
  if (!sighting.pidfd) {
    return;
  }
  sys::send_signal(sighting.pidfd.get(), SIGKILL);
  if (container.has_cgroup() &&
      !sys::wait_readable(sighting.pidfd.get(), std::chrono::milliseconds(0)) &&
      container.cgroup().frozen()) {
    container.cgroup().thaw();
  }
  if (!sys::wait_readable(sighting.pidfd.get(), kTimeToDie)) {
    sys::fail("container init still running {} seconds after SIGKILL", kTimeToDie.count());
  }
}

void destroy(Container& container) {
  stop(container);
  const std::vector<spec::Hook> hooks = late_hooks(container, spec::HookStage::kPoststop);
  if (container.has_cgroup()) {
    container.cgroup().destroy();
  }
  unmount_rootfs(container.record());
  container.entry().remove();
  container.entry().unlock();
  for (const spec::Hook& hook : hooks) {
    try {
      init::run_hook(hook, json::dump(container.oci_state(Status::kStopped, 0)),
                     hook_directory(container));
    } catch (const sys::Error& error) {
      sys::log_warning(error.what());  // as the spec orders
    }
  }
}

}  // namespace runwax::runtime
