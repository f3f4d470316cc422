#include "runwax/runtime/creation.hpp"

#include <sched.h>
#include <sys/sysmacros.h>

#include "duties.hpp"
#include "fifos.hpp"
#include "runwax/init/init.hpp"
#include "runwax/runtime/id_maps.hpp"
#include "runwax/runtime/lifecycle.hpp"
#include "runwax/runtime/notify.hpp"
#include "runwax/seccomp/filter.hpp"
#include "runwax/spec/extensions.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/selinux.hpp"
#include "runwax/sys/time.hpp"
#include "steps.hpp"

namespace runwax::runtime {
namespace {

using spec::HookStage;

// Of the calls that a start needs, this one came last.
void require_recent_kernel() {
  if (::mount_setattr(-1, "", 0, nullptr, 0) < 0 && errno == ENOSYS) {
    sys::fail(
        "mount_setattr is missing: runwax needs Linux 5.14 or later, and no seccomp filter that "
        "hides the call");
  }
}

spec::Config checked(spec::Config config) {
  require_recent_kernel();
  if (!config.process) {
    sys::fail("config.json: process: is missing; say what the container runs");
  }
  spec::require_supported_annotations(config);
  if (config.seccomp && spec::is_switched_on(config, spec::kKnownCallsKey)) {
    sys::with_context(spec::kKnownCallsKey, [&] { seccomp::require_known_calls(*config.seccomp); });
  }
  sys::with_context("linux.mountLabel", [&] { sys::require_usable_label(config.mount_label); });
  struct stat status{};
  sys::check(::stat(config.rootfs.c_str(), &status), "root.path: {}", config.rootfs);
  if (!S_ISDIR(status.st_mode)) {
    sys::fail_with(ENOTDIR, "root.path: {}", config.rootfs);
  }
  if (::geteuid() != 0 && !config.has_namespace(CLONE_NEWUSER) &&
      sys::effective_capabilities() == 0) {
    sys::fail(
        "linux.namespaces: a rootless container requires a user namespace; see 'runwax spec "
        "--rootless'");
  }
  return config;
}

bool is_supervised_in(const std::string& root, const std::string& id,
                      const struct stat& pid_namespace) {
  try {
    const Container other = Container::open(root, id);
    struct stat status{};
    return other.record().supervised &&
           ::stat(fmt::format("/proc/{}/ns/pid", other.pid()).c_str(), &status) == 0 &&
           sys::same_file(status, pid_namespace) && other.look().liveness != state::Liveness::kDead;
  } catch (const sys::Error&) {
    return false;  // deleted meanwhile, or too damaged to tell anyone its PID
  }
}

// As `kubectl debug --target` asks. Through /proc the newcomer would reach the run's files and
// secrets, and no receipt would say so.
void refuse_joining_a_run(const spec::Config& config, const std::string& root) {
  const spec::Namespace* asked = config.find_namespace(CLONE_NEWPID);
  struct stat joined{};
  if (asked == nullptr || asked->path.empty() || ::stat(asked->path.c_str(), &joined) != 0) {
    return;
  }
  for (const std::string& id : state::list_ids(root)) {
    if (is_supervised_in(root, id, joined)) {
      sys::fail(
          "linux.namespaces: {} is the PID namespace of the planned container {}; only exec, "
          "which leaves a receipt, may enter it",
          asked->path, id);
    }
  }
}

void add_fifos(launch::Launch& launch, const state::Entry& entry) {
  for (const char* name : {kStartFifo, kReportFifo}) {
    sys::check(::mkfifoat(entry.fd(), name, 0600), "make {}/{}", entry.path(), name);
  }
  launch.start_fifo = launch.keep(sys::open_file(entry.fd(), kStartFifo, O_RDWR));
  // Write-only, so that the process can tell whether `start` is still listening.
  const sys::Fd reader = sys::open_file(entry.fd(), kReportFifo, O_RDONLY | O_NONBLOCK);
  launch.report_fifo = launch.keep(sys::open_file(entry.fd(), kReportFifo, O_WRONLY));
}

launch::RunHooks hooks_step(const Container& container, const spec::Config& config,
                            HookStage stage) {
  const bool starting = stage == HookStage::kStartContainer;
  std::string state =
      json::dump(container.oci_state(starting ? Status::kCreated : Status::kCreating, 0));
  state.resize(state.size() - std::string_view("0}").size());
  return {config.hooks[stage], std::move(state), starting};
}

bool pauses_for_runtime(const spec::Config& config) {
  return !config.hooks[HookStage::kPrestart].empty() ||
         !config.hooks[HookStage::kCreateRuntime].empty() ||
         !config.hooks[HookStage::kCreateContainer].empty() || !config.net_devices.empty();
}

void give_streams(const spec::Config& config, const spec::Process& process, pid_t pid,
                  const std::array<int, 3>& stdio) {
  if (!process.terminal && (process.user.uid != 0 || config.has_namespace(CLONE_NEWUSER))) {
    give_pipes_to_user(pid, process.user.uid, stdio);
  }
}

// The workload may move or replace its streams, so a checkpoint could not find out later which are
// the caller's.
std::vector<std::string> stream_names(const std::array<int, 3>& stdio) {
  std::vector<std::string> names;
  for (const int fd : stdio) {
    struct statx found{};
    ::statx(fd, "", AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_MNT_ID, &found);
    const bool is_null = S_ISCHR(found.stx_mode) &&
                         makedev(found.stx_rdev_major, found.stx_rdev_minor) == makedev(1, 3);
    if (S_ISFIFO(found.stx_mode)) {
      names.push_back(fmt::format("pipe:[{}]", found.stx_ino));
    } else if (S_ISREG(found.stx_mode) || is_null) {
      names.push_back(
          fmt::format("{}[{:x}:{:x}]", is_null ? "null" : "file", found.stx_mnt_id, found.stx_ino));
    } else {
      names.emplace_back();
    }
  }
  return names;
}

}  // namespace

Creation::Creation(CreateOptions options, json::Document document, spec::Config config)
    : options_(std::move(options)),
      document_(std::move(document)),
      config_(checked(std::move(config))),
      cgroup_(cgroup::Cgroup::locate(config_, {.container_id = options_.id,
                                               .systemd = options_.systemd_cgroup,
                                               .rootless = options_.rootless,
                                               .disabled = options_.no_cgroup})),
      container_(state::Entry::create(options_.state_root, options_.id), std::nullopt,
                 std::nullopt) {}

Creation::~Creation() {
  if (committed_) {
    return;
  }
  try {
    process_.reset();
    container_.await_supervisor();
    if (container_.has_cgroup()) {
      container_.note_cgroup(cgroup_);
    }
    destroy(container_);
  } catch (const std::exception& error) {
    sys::log_warning(fmt::format("clean up after the failure: {}", error.what()));
  }
}

PendingProcess& Creation::process() {
  if (!process_) {
    sys::fail("the container's process is not made yet");
  }
  return *process_;
}

void Creation::save_record(bool supervised) {
  state::Facts facts{.oci_version = config_.oci_version,
                     .bundle = config_.bundle,
                     .rootfs = config_.rootfs,
                     .created = sys::format_time(std::chrono::system_clock::now()),
                     .owner = options_.owner,
                     .annotations = config_.annotations,
                     .own_pid_namespace = config_.makes_namespace(CLONE_NEWPID),
                     .has_late_hooks = !config_.hooks[HookStage::kPoststart].empty() ||
                                       !config_.hooks[HookStage::kPoststop].empty(),
                     .notify_socket = options_.notify_socket,
                     .own_keyring = !options_.no_new_keyring,
                     .supervised = supervised};
  if (!supervised) {
    facts.streams =
        workload().terminal ? std::vector<std::string>() : stream_names(options_.process.stdio);
  }
  if (!config_.has_namespace(CLONE_NEWNS)) {
    facts.rootfs_covered = sys::mount_id(sys::open_file(AT_FDCWD, config_.rootfs, O_PATH).get());
  }
  container_.entry().save_config(document_.text());
  container_.save_record({std::move(facts), cgroup_.to_json()});
}

launch::Launch Creation::make_launch(cgroup::JoinHandles handles, Additions additions) const {
  const spec::Process& process = workload();
  launch::Launch launch;
  add_fifos(launch, entry());
  add_namespace_steps(launch, config_, std::move(handles));

  launch::Steps& steps = launch.steps;
  steps.add("", launch::SetAffinity{});
  // Opened with the caller's own ids, which may be all that can reach it.
  steps.add("root.path", open_root_step(config_, additions));
  add_owner_steps(steps, config_, process.user);
  if (!options_.no_new_keyring) {
    add_keyring_steps(steps, process, options_.id);
  }
  add_mount_steps(steps, config_, cgroup_);
  add_device_steps(launch, config_, additions.supervised);
  steps.append(std::move(additions.mounts));
  steps.add("process.cwd", launch::MakeDirectory{process.cwd});
  if (config_.makes_namespace(CLONE_NEWNET)) {
    steps.add("", launch::RaiseLoopback{});
  }
  if (pauses_for_runtime(config_)) {
    steps.add("", launch::PauseForRuntime{});
    steps.add("", hooks_step(container_, config_, HookStage::kCreateContainer));
  }
  // After the hooks, which may bring the interfaces that sysctls name.
  add_namespace_settings(steps, config_);
  if (process.terminal) {
    steps.add("process.terminal",
              launch::OpenTerminal{process.console_size, process.user.uid, true});
  }
  add_root_entry_steps(steps, config_, options_.no_pivot);
  add_label_steps(steps, process);

  launch.borrowed.push_back(additions.root_mount);
  add_workload_steps(
      launch,
      {config_, process, options_.process, state::cache_directory(options_.state_root),
       config_.has_namespace(CLONE_NEWUSER) || additions.nests_user_namespace,
       additions.supervised},
      additions);
  if (!config_.hooks[HookStage::kStartContainer].empty()) {
    steps.add("", hooks_step(container_, config_, HookStage::kStartContainer));
  }
  steps.add("", launch::Execute{process.args});
  return launch;
}

void Creation::admit(pid_t pid) {
  cgroup_.admit(config_, pid);
  container_.save_cgroup(cgroup_);
}

void Creation::settle_process(bool needs_admission) {
  if (needs_admission) {
    admit(process().pid());
  }
  if (config_.makes_namespace(CLONE_NEWUSER)) {
    write_id_maps(process().pid(), config_.id_mappings);
  }
  process().proceed();
}

void Creation::run_runtime_hooks(pid_t pid) const {
  const std::string state = json::dump(container_.oci_state(Status::kCreating, pid));
  for (const HookStage stage : {HookStage::kPrestart, HookStage::kCreateRuntime}) {
    for (const spec::Hook& hook : config_.hooks[stage]) {
      init::run_hook(hook, state, config_.bundle);
    }
  }
}

PendingProcess::Duties Creation::duties() {
  const pid_t pid = process().pid();
  const auto at_pause = [this, pid] {
    move_net_devices(pid, config_.net_devices);
    run_runtime_hooks(pid);
  };
  return {at_pause,
          [this, pid](size_t index) { return open_mount_source(pid, config_.mounts.at(index)); },
          [this, pid](int listener) {
            send_seccomp_listener(config_, container_.oci_state(Status::kCreating, pid), pid,
                                  listener);
          }};
}

const spec::Process& Creation::workload() const {
  if (!config_.process) {
    sys::fail("the config has no process");
  }
  return *config_.process;
}

cgroup::JoinHandles Creation::make_cgroup() {
  refuse_joining_a_run(config_, options_.state_root);
  if (!options_.notify_socket.empty()) {
    offer_notify_socket(entry(), config_);
  }
  cgroup::JoinHandles handles = cgroup_.create(config_);
  container_.save_cgroup(cgroup_);
  if (!cgroup_.exists() && !config_.makes_namespace(CLONE_NEWPID)) {
    sys::log_warning(
        "linux.namespaces: with no cgroup and no PID namespace of its own, kill and delete reach "
        "only the container's first process. Such configuration is strongly discouraged");
  }
  return handles;
}

void Creation::build(Additions additions, const std::function<void()>& meanwhile) {
  if (!container_.has_cgroup()) {
    save_record(additions.supervised);
  }
  cgroup::JoinHandles handles = make_cgroup();
  const bool needs_admission = handles.needs_admission;
  const std::array<int, 3> stdio = additions.stdio.value_or(options_.process.stdio);
  launch::Launch launch = make_launch(std::move(handles), std::move(additions));
  const bool waits = waits_for_runtime(launch, needs_admission);
  process_.emplace(std::move(launch));
  if (waits) {
    settle_process(needs_admission);
  }
  meanwhile();
  process().await_ready(duties());
  give_streams(config_, workload(), process().pid(), stdio);
}

void Creation::adopt(pid_t pid, sys::Fd& terminal) {
  give_streams(config_, workload(), pid, options_.process.stdio);
  container_.save_process(pid);
  announce_process(pid, terminal, options_.process, "standard");
}

Created Creation::commit() {
  sys::Fd terminal;
  if (process_) {
    container_.save_process(process_->pid());
    process_->announce(options_.process, "standard");
    process_->proceed();
    process_->release();
    terminal = std::move(process_->terminal());
  }
  committed_ = true;
  return {std::move(container_), std::move(terminal)};
}

}  // namespace runwax::runtime
