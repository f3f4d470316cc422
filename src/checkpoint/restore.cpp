#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include "criu.hpp"
#include "externals.hpp"
#include "images.hpp"
#include "restraints.hpp"
#include "runwax/cgroup/host.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/root.hpp"

namespace runwax::checkpoint {
namespace {

constexpr std::array kStreams{"stdin", "stdout", "stderr"};

// CRIU opens the new stream as the old one was opened, and seeks in it if that was a file. So a
// file in place of a pipe would be overwritten from its start.
void require_same_kind(const char* stream, const std::string& name, int fd) {
  const mode_t mode = sys::stat_fd(fd).st_mode;
  if (name.starts_with("pipe:") && S_ISREG(mode)) {
    sys::fail("{} was a pipe when the checkpoint was made, and cannot be a file now", stream);
  }
  if (name.starts_with("file[") && S_ISFIFO(mode)) {
    sys::fail("{} was a file when the checkpoint was made; give it one, and pass --detach", stream);
  }
}

// Gives copies of the streams, since CRIU's own take the numbers 0 to 2.
std::vector<sys::Fd> hand_over_streams(Request& request, const std::vector<std::string>& names,
                                       std::array<int, 3>& stdio) {
  std::vector<sys::Fd> copies;
  for (size_t index = 0; index < std::min(names.size(), stdio.size()); ++index) {
    const std::string& name = names[index];
    if (const std::string key = stream_key(name); !key.empty()) {
      require_same_kind(kStreams.at(index), name, stdio.at(index));
      copies.push_back(name.starts_with("null[") ? sys::open_file(AT_FDCWD, "/dev/null", O_RDWR)
                                                 : sys::duplicate(stdio.at(index)));
      stdio.at(index) = copies.back().get();
      request.descriptors.push_back(stdio.at(index));
      request.flags.push_back(fmt::format("--inherit-fd=fd[{}]:{}", stdio.at(index), key));
    }
  }
  return copies;
}

std::vector<sys::Fd> hand_over_namespaces(Request& request, const spec::Config& config) {
  std::vector<sys::Fd> files;
  for (const spec::Namespace& entry : config.namespaces) {
    if (entry.path.empty()) {
      continue;
    }
    files.push_back(sys::with_context("linux.namespaces", [&] {
      return sys::open_file(AT_FDCWD, entry.path, O_RDONLY | O_NONBLOCK);
    }));
    if (const std::string key = namespace_key(entry); key.empty()) {
      request.flags.push_back(fmt::format("--join-ns={}:{}", entry.kind.file, entry.path));
    } else {
      request.descriptors.push_back(files.back().get());
      request.flags.push_back(fmt::format("--inherit-fd=fd[{}]:{}", files.back().get(), key));
    }
  }
  return files;
}

// In the rootfs, or in the source of the bind mount above it. Any other filesystem gets its
// contents from the checkpoint or the kernel.
void make_mount_point(const spec::Config& config, std::span<const spec::Mount> earlier,
                      const std::string& destination, bool is_directory) {
  std::string top = config.rootfs;
  std::string path = destination;
  for (const spec::Mount& mount : earlier) {
    if (const std::string above = sys::clean_path(mount.destination);
        sys::path_within(destination, above) && (mount.options.flags & MS_REMOUNT) == 0) {
      top = mount.is_bind() && destination != above ? mount.source : "";
      path = destination.substr(above.size());
    }
  }
  if (!top.empty()) {
    const sys::Root root(sys::open_file(AT_FDCWD, top, O_PATH));
    static_cast<void>(is_directory ? root.ensure_directory(path) : root.ensure_file(path));
  }
}

// An engine may have made the rootfs anew, without what `create` added to it.
void make_mount_points(const spec::Config& config) {
  const std::span<const spec::Mount> mounts = config.mounts;
  for (size_t index = 0; index < mounts.size(); ++index) {
    const spec::Mount& mount = mounts[index];
    if ((mount.options.flags & MS_REMOUNT) != 0) {
      continue;
    }
    sys::with_context(fmt::format("{}: mount {}", mount.key, mount.destination), [&] {
      const bool is_directory =
          !mount.is_bind() ||
          S_ISDIR(sys::stat_fd(sys::open_file(AT_FDCWD, mount.source, O_PATH).get()).st_mode);
      make_mount_point(config, mounts.first(index), sys::clean_path(mount.destination),
                       is_directory);
    });
  }
}

// Runs in CRIU's process, which is in the container's cgroups by now.
void prepare_criu(const runtime::Creation& creation, std::vector<std::string>& flags) {
  const std::string& rootfs = creation.config().rootfs;
  ::umask(S_IWGRP | S_IWOTH);
  // CRIU 3.17 does not save this, so the processes must inherit it.
  if (creation.workload().no_new_privileges) {
    sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "process.noNewPrivileges: set it");
  }
  // The root must be a mount point. In a namespace of CRIU's own, that leaves nothing to undo.
  sys::check(::unshare(CLONE_NEWNS), "make a mount namespace");
  sys::check(::mount(nullptr, "/", nullptr, MS_SLAVE | MS_REC, nullptr), "isolate the mounts");
  sys::check(::mount(rootfs.c_str(), rootfs.c_str(), nullptr, MS_BIND | MS_REC, nullptr),
             "root.path: bind {}", rootfs);
  flags.push_back("--root=" + sys::real_path(rootfs));
  for (const cgroup::Membership& own : cgroup::read_memberships("self")) {
    flags.push_back(fmt::format("--cgroup-root={}:{}", own.controllers, own.path));
  }
}

// A checkpoint has nothing of a network namespace but its sockets, so this repeats what `create`
// did there.
void set_up_network(const spec::Config& config, pid_t pid) {
  const spec::Namespace* network = config.find_namespace(CLONE_NEWNET);
  if (network == nullptr) {
    return;
  }
  launch::Launch launch;
  const std::string path =
      network->path.empty() ? fmt::format("/proc/{}/ns/net", pid) : network->path;
  launch::JoinNamespaces joined;
  joined.namespaces.push_back(
      {launch.keep(sys::open_file(AT_FDCWD, path, O_RDONLY)), CLONE_NEWNET, "network"});
  launch.steps.add("linux.namespaces", std::move(joined));
  if (network->path.empty()) {
    launch.steps.add("", launch::RaiseLoopback{});
  }
  for (const auto& [key, value] : config.sysctls) {
    if (key.starts_with("net/")) {
      launch.steps.add("linux.sysctl", launch::SetSysctl{key, value});
    }
  }
  launch.steps.add("", launch::AwaitStart{});
  runtime::PendingProcess(std::move(launch)).await_ready({});
}

void take_notice(runtime::Creation& creation, sys::Fd& terminal, Notice notice) {
  if (notice.name == "setup-namespaces") {
    creation.run_runtime_hooks(notice.pid);
    set_up_network(creation.config(), notice.pid);
  } else if (notice.terminal) {
    terminal = std::move(notice.terminal);
  } else if (notice.name == "post-restore") {  // the processes do not run yet
    if (static_cast<bool>(terminal) != creation.workload().terminal) {
      sys::fail("process.terminal: the checkpoint has {} terminal", terminal ? "a" : "no");
    }
    creation.adopt(notice.pid, terminal);
  }
}

}  // namespace

runtime::Created restore(runtime::CreateOptions create, json::Document document,
                         spec::Config config, const Options& options) {
  require_restorable(config);
  const Criu criu(options, config);
  const Saved saved = open_saved(options.images);
  require_restraints(saved.notes.restraints, restraints_of(document, config),
                     !options.lsm_profile.empty());
  Request request{.action = Action::kRestore,
                  .images = options.images,
                  .flags = {"--restore-sibling", "--evasive-devices"}};
  if (!options.lsm_profile.empty()) {
    request.flags.push_back("--lsm-profile=" + options.lsm_profile);
  }
  const std::vector<sys::Fd> streams =
      hand_over_streams(request, saved.streams, create.process.stdio);
  const std::vector<sys::Fd> namespaces = hand_over_namespaces(request, config);
  // CRIU saves no keyring, and the processes would otherwise inherit the caller's.
  if (!create.no_new_keyring) {
    request.steps.add("", launch::JoinKeyring{"_ses." + create.id});
  }

  runtime::Creation creation(std::move(create), std::move(document), std::move(config));
  const spec::Config& settings = creation.config();
  creation.save_record(/*supervised=*/false);
  const cgroup::JoinHandles handles = creation.make_cgroup();
  make_mount_points(settings);
  for (const auto& [key, source] : host_mounts(settings, creation.cgroup())) {
    // CRIU would bind a symlink itself.
    request.flags.push_back(fmt::format("--external=mnt[{}]:{}", key, sys::real_path(source)));
  }
  // All that CRIU makes is then within the limits from the start, and goes with the cgroup.
  request.place = [&](pid_t worker) {
    creation.admit(worker);
    for (const sys::Fd& tasks : handles.tasks) {
      sys::write_all(tasks.get(), std::to_string(worker));
    }
  };
  request.prepare = [&](std::vector<std::string>& flags) { prepare_criu(creation, flags); };
  sys::Fd terminal;
  request.notify = [&](Notice notice) { take_notice(creation, terminal, std::move(notice)); };
  if (options.frees_pages()) {
    mark_with_parents(options.images, &Notes::is_used_up);
  }
  criu.run(std::move(request));
  return {creation.commit().container, std::move(terminal)};
}

}  // namespace runwax::checkpoint
