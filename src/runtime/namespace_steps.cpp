#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "runwax/runtime/id_maps.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "steps.hpp"

namespace runwax::runtime {
namespace {

// These two are made later: one must follow the move into the cgroup, the other takes offsets.
constexpr int kMadeAfterClone = CLONE_NEWCGROUP | CLONE_NEWTIME;

// Only its owner may label an mqueue, which belongs to whoever made the IPC namespace. In a user
// namespace the caller is nobody.
bool makes_ipc_as_owner(const spec::Config& config) {
  return !config.mount_label.empty() && config.has_namespace(CLONE_NEWUSER) &&
         config.makes_namespace(CLONE_NEWIPC);
}

// Empty if it is the caller's own, which a user namespace cannot be joined as.
sys::Fd open_namespace(const spec::Namespace& wanted) {
  sys::Fd file = sys::open_file(AT_FDCWD, wanted.path, O_RDONLY | O_NONBLOCK);
  if (::ioctl(file.get(), NS_GET_NSTYPE) != wanted.kind.flag) {
    sys::fail("{} is not a {} namespace", wanted.path, wanted.kind.name);
  }
  const auto own = sys::try_stat_target(fmt::format("/proc/self/ns/{}", wanted.kind.file));
  return own && sys::same_file(*own, sys::stat_fd(file.get())) ? sys::Fd() : std::move(file);
}

void require_same_mappings(int user_namespace, const spec::IdMappings& given) {
  if (given.empty()) {
    return;
  }
  const spec::IdMappings actual = read_id_maps_of(user_namespace);
  const auto same = [](const auto& one, const auto& other) {
    return std::is_permutation(one.begin(), one.end(), other.begin(), other.end());
  };
  if (!same(given.uids, actual.uids) || !same(given.gids, actual.gids)) {
    sys::fail("uidMappings and gidMappings differ from those of the user namespace to join");
  }
}

launch::JoinNamespaces open_joined(launch::Launch& launch, const spec::Config& config) {
  launch::JoinNamespaces joined;
  for (size_t index = 0; index < config.namespaces.size(); ++index) {
    const spec::Namespace& wanted = config.namespaces[index];
    if (wanted.path.empty()) {
      continue;
    }
    sys::with_context(fmt::format("linux.namespaces[{}].path", index), [&] {
      sys::Fd file = open_namespace(wanted);
      if (file && wanted.kind.flag == CLONE_NEWUSER) {
        require_same_mappings(file.get(), config.id_mappings);
      }
      if (file) {
        joined.namespaces.push_back(
            {launch.keep(std::move(file)), wanted.kind.flag, std::string(wanted.kind.name)});
      }
    });
  }
  return joined;
}

std::string format_time_offsets(const spec::Config& config) {
  std::string lines;
  for (const spec::TimeOffset& offset : config.time_offsets) {
    lines += fmt::format("{} {} {}\n", offset.clock, offset.seconds, offset.nanoseconds);
  }
  return lines;
}

}  // namespace

bool waits_for_runtime(const launch::Launch& launch, bool needs_admission) {
  return needs_admission || !launch.prelude.list().empty() ||
         (launch.clone_flags & CLONE_NEWUSER) != 0;
}

void add_cgroup_entry(launch::Launch& launch, launch::Steps& steps, cgroup::JoinHandles handles) {
  launch.cgroup = handles.unified.get();
  launch.owned.push_back(std::move(handles.unified));
  launch::JoinCgroup join;
  for (sys::Fd& tasks : handles.tasks) {
    join.tasks.push_back(launch.keep(std::move(tasks)));
  }
  steps.add("", std::move(join));
}

void add_namespace_steps(launch::Launch& launch, const spec::Config& config,
                         cgroup::JoinHandles handles) {
  const int later = kMadeAfterClone | (makes_ipc_as_owner(config) ? CLONE_NEWIPC : 0);
  for (const spec::Namespace& wanted : config.namespaces) {
    launch.clone_flags |=
        static_cast<unsigned>(wanted.path.empty() ? wanted.kind.flag & ~later : 0);
  }
  launch::JoinNamespaces joined = open_joined(launch, config);
  const bool joins_early = std::any_of(
      joined.namespaces.begin(), joined.namespaces.end(),
      [](const auto& file) { return file.flag == CLONE_NEWPID || file.flag == CLONE_NEWUSER; });
  const bool makes_user = config.makes_namespace(CLONE_NEWUSER);
  launch::Steps first;
  if (config.process) {
    add_privileged_settings(first, *config.process, config.has_namespace(CLONE_NEWUSER));
  }
  // Where others can see the process, it hides before it is born; but its id maps must be written.
  const bool is_visible = !config.makes_namespace(CLONE_NEWPID);
  if (is_visible && !makes_user) {
    first.add("", launch::DenyInspection{});
  }
  if (!joined.namespaces.empty()) {
    first.add("linux.namespaces", std::move(joined));
  }

  const bool needs_prelude = joins_early || (makes_user && !first.list().empty());
  const bool needs_admission = handles.needs_admission;
  launch::Steps& earliest = needs_prelude ? launch.prelude : launch.steps;
  add_cgroup_entry(launch, earliest, std::move(handles));
  earliest.append(std::move(first));
  if (waits_for_runtime(launch, needs_admission)) {
    launch.steps.add("", launch::AwaitRuntime{});
  }
  if (config.makes_namespace(CLONE_NEWTIME)) {
    launch.steps.add("linux.timeOffsets", launch::MakeTimeNamespace{format_time_offsets(config)});
  }
  if (is_visible && makes_user) {
    launch.steps.add("", launch::DenyInspection{});
  }
  if (config.makes_namespace(CLONE_NEWCGROUP)) {
    launch.steps.add("linux.namespaces", launch::MakeNamespace{CLONE_NEWCGROUP, "cgroup"});
  }
}

void add_owner_steps(launch::Steps& steps, const spec::Config& config, const spec::User& user) {
  if (config.has_namespace(CLONE_NEWUSER)) {
    steps.add("process.user", launch::BecomeNamespaceOwner{user.uid, user.gid});
  }
  if (makes_ipc_as_owner(config)) {
    steps.add("linux.namespaces", launch::MakeNamespace{CLONE_NEWIPC, "IPC"});
  }
}

void add_namespace_settings(launch::Steps& steps, const spec::Config& config) {
  steps.add("", launch::SetUtsNames{config.hostname, config.domainname});
  for (const auto& [path, value] : config.sysctls) {
    steps.add("linux.sysctl", launch::SetSysctl{path, value});
  }
}

}  // namespace runwax::runtime
