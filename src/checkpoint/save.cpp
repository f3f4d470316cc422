#include <sched.h>

#include <chrono>

#include "criu.hpp"
#include "externals.hpp"
#include "images.hpp"
#include "restraints.hpp"
#include "runwax/cgroup/places.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::checkpoint {
namespace {

void require_running_plain(const runtime::Container& container) {
  if (container.record().supervised) {
    sys::fail(
        "container {} has a plan, and cannot be checkpointed: its memory would leave the run, and "
        "its receipts would no longer be true",
        container.id());
  }
  if (const runtime::Status status = container.known_status();
      status != runtime::Status::kRunning && status != runtime::Status::kPaused) {
    sys::fail("container cannot be checkpointed in {} state", runtime::status_name(status));
  }
  if (!container.record().notify_socket.empty()) {
    sys::fail("NOTIFY_SOCKET: a container that was given this socket cannot be checkpointed");
  }
  if (!container.record().streams) {
    sys::fail("container {} was made by a runwax that had no checkpoints; start it anew",
              container.id());
  }
}

// 0 if it has ended.
pid_t parent_of(pid_t pid) {
  try {
    const std::string status = sys::read_file(AT_FDCWD, fmt::format("/proc/{}/status", pid));
    return sys::parse_number<pid_t>(sys::find_field(status, "PPid").value_or("")).value_or(0);
  } catch (const sys::Error&) {
    return 0;
  }
}

// CRIU saves the first process and its descendants, and drops any other in silence.
void require_one_family(const runtime::Container& container) {
  const std::vector<pid_t> members = container.cgroup().processes();
  for (const pid_t pid : members) {
    const pid_t parent = parent_of(pid);
    if (pid != container.pid() && parent != 0 && !sys::contains(members, parent)) {
      sys::fail(
          "process {} does not descend from the container's first, and a checkpoint would lose it; "
          "end what exec has started",
          pid);
    }
  }
}

// CRIU takes the first process's cgroup for the container's, unless a namespace marks that. It
// would restore those above it outside the new limits.
void require_top_cgroup(const runtime::Container& container, const spec::Config& config) {
  if (config.has_namespace(CLONE_NEWCGROUP)) {
    return;
  }
  for (const cgroup::Hierarchy& hierarchy : container.cgroup().hierarchies()) {
    const std::string members = sys::read_file(AT_FDCWD, hierarchy.directory + "/cgroup.procs");
    if (container.cgroup().exists() &&
        !sys::contains(sys::split(members, '\n'), std::to_string(container.pid()))) {
      sys::fail("the first process has left {}; a checkpoint then needs a cgroup namespace",
                hierarchy.directory);
    }
  }
}

// Without one, CRIU stops the processes one by one.
void add_freezer(std::vector<std::string>& flags, const cgroup::Cgroup& cgroup) {
  for (const cgroup::Hierarchy& hierarchy : cgroup.hierarchies()) {
    if (cgroup.exists() && (hierarchy.name.empty() || has_controller(hierarchy, "freezer"))) {
      flags.push_back("--freeze-cgroup=" + hierarchy.directory);
    }
  }
}

// As the container's mount table has it, which is with no symlink.
std::string mount_point(int file) {
  constexpr std::string_view kReplaced = " (deleted)";
  const std::string path = sys::path_of(file);
  return path.ends_with(kReplaced) ? path.substr(0, path.size() - kReplaced.size()) : path;
}

void add_mounts(std::vector<std::string>& flags, const runtime::Container& container,
                const spec::Config& config) {
  const sys::Root root(
      sys::open_file(AT_FDCWD, fmt::format("/proc/{}/root", container.pid()), O_PATH));
  std::map<std::string, std::string> keys;
  for (const auto& [destination, source] : host_mounts(config, container.cgroup())) {
    if (const sys::Fd place = root.try_open(destination, O_PATH)) {
      keys[mount_point(place.get())] = destination;
    }
  }
  // A masked directory is an empty tmpfs, which CRIU saves by itself.
  for (const std::string& path : config.masked_paths) {
    if (const sys::Fd place = root.try_open(path, O_PATH);
        place && !S_ISDIR(sys::stat_fd(place.get()).st_mode)) {
      keys[mount_point(place.get())] = "/dev/null";
    }
  }
  for (const auto& [point, key] : keys) {
    flags.push_back(fmt::format("--external=mnt[{}]:{}", point, key));
  }
}

void add_namespaces(std::vector<std::string>& flags, pid_t pid, const spec::Config& config) {
  for (const spec::Namespace& entry : config.namespaces) {
    if (const std::string key = namespace_key(entry); !key.empty()) {
      const sys::Fd file =
          sys::open_file(AT_FDCWD, fmt::format("/proc/{}/ns/{}", pid, entry.kind.file), O_RDONLY);
      flags.push_back(fmt::format("--external={}[{}]:{}", entry.kind.file,
                                  sys::stat_fd(file.get()).st_ino, key));
    }
  }
}

// The kernel tells which pages have changed since CRIU last asked, even if that run then failed. A
// checkpoint on any other parent would lack some changes, and nothing would show it.
void track_changes(std::vector<std::string>& flags, const runtime::Container& container,
                   const Options& options, const std::string& stamp) {
  constexpr const char* kStampFile = "tracked-since";
  const int entry = container.entry().fd();
  if (!options.parent.empty()) {
    const Notes parent = read_notes(sys::join_path(options.images, options.parent));
    if (const auto last = sys::try_read_file(entry, kStampFile); last && *last != parent.stamp) {
      sys::fail("--parent-path: {}; leave the flag out, or make a new --pre-dump",
                parent.stamp.empty()
                    ? options.parent + " holds no finished checkpoint of this container"
                    : fmt::format("changes to the memory are no longer counted from {}, but from a "
                                  "later checkpoint or attempt",
                                  options.parent));
    }
    flags.push_back("--prev-images-dir=../" + options.parent);  // from the draft
  }
  flags.emplace_back("--track-mem");
  sys::replace_file(entry, kStampFile, stamp, 0600);
}

}  // namespace

void save(const runtime::Container& container, const Options& options, Kind kind) {
  require_running_plain(container);
  const spec::Config config = container.config();
  require_restorable(config);
  const Criu criu(options, config);
  if (kind != Kind::kMemoryOnly) {
    require_one_family(container);
    require_top_cgroup(container, config);
  }
  const std::vector<std::string> streams =
      container.record().streams.value_or(std::vector<std::string>());

  Request request{.action = kind == Kind::kMemoryOnly ? Action::kPreDump : Action::kDump,
                  .target = container.pid(),
                  .flags = {"--root=" + config.rootfs}};
  add_freezer(request.flags, container.cgroup());
  add_mounts(request.flags, container, config);
  add_namespaces(request.flags, container.pid(), config);
  for (const std::string& name : streams) {
    if (const std::string key = stream_key(name); key.starts_with("file[")) {
      request.flags.push_back("--external=" + key);
    }
  }
  if (kind == Kind::kLeaveRunning) {
    request.flags.emplace_back("--leave-running");
  }

  const Draft draft(options.images, options.parent);
  if (kind == Kind::kMemoryOnly && draft.replaces_a_whole_checkpoint()) {
    sys::fail("--pre-dump cannot be restored, and would replace the whole checkpoint in {}",
              options.images);
  }
  const Notes notes{
      .stamp = fmt::format("{} {}", container.pid(),
                           std::chrono::system_clock::now().time_since_epoch().count()),
      .restraints = restraints_of(container.entry().load_config(), config)};
  if (kind == Kind::kMemoryOnly || !options.parent.empty()) {
    track_changes(request.flags, container, options, notes.stamp);
  }
  if (options.frees_pages() && !options.parent.empty()) {
    mark_with_parents(sys::join_path(options.images, options.parent), &Notes::is_thinned);
  }
  request.images = draft.path();
  request.prepare = [](auto& /*flags*/) { ::umask(S_IRWXG | S_IRWXO); };
  request.notify = [&](const Notice& notice) {
    if (notice.name == "post-dump" && kind != Kind::kMemoryOnly) {  // the processes may end next
      draft.commit(notes, &streams);
    }
  };
  criu.run(std::move(request));
  if (kind == Kind::kMemoryOnly) {
    draft.commit(notes, nullptr);
  }
  draft.publish();
}

}  // namespace runwax::checkpoint
