#include <sched.h>

#include <algorithm>

#include "runwax/spec/extensions.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/selinux.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"
#include "steps.hpp"

namespace runwax::runtime {
namespace {

constexpr unsigned long kAtimeModes = MS_NOATIME | MS_RELATIME | MS_STRICTATIME;
constexpr unsigned long kPerMountFlags =
    MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOSYMFOLLOW;

std::string step_name(const spec::Mount& mount) {
  return fmt::format("{}: mount {}", mount.key, mount.destination);
}

// Later steps write to these, so they become read-only last.
bool is_filled_first(const spec::Mount& mount) {
  return (mount.options.flags & (MS_RDONLY | MS_REMOUNT)) == MS_RDONLY &&
         (((mount.type == "tmpfs" || mount.type == "mqueue") && !mount.is_bind()) ||
          sys::clean_path(mount.destination) == "/dev");
}

// As with mount(8), the source's atime mode stays unless the options name another.
sys::MountChange named_flags(const spec::MountOptions& options) {
  sys::MountChange change{sys::mount_attributes(options.flags),
                          sys::mount_attributes(options.cleared)};
  change.clear &= ~uint64_t{MOUNT_ATTR_NODIRATIME};
  if ((options.flags & (kAtimeModes | MS_NODIRATIME)) != 0) {
    change.clear |= MOUNT_ATTR__ATIME | (MOUNT_ATTR_NODIRATIME & ~change.set);
    if ((options.flags & MS_STRICTATIME) != 0) {
      change.set |= MOUNT_ATTR_STRICTATIME;
    } else if ((options.flags & MS_NOATIME) != 0) {
      change.set |= MOUNT_ATTR_NOATIME;
    }
  }
  return change;
}

// The kernel would drop an unknown option from a bind mount, and a mistyped "ro" with it.
void check_bind_options(const spec::Mount& mount) {
  if (const auto word = spec::unknown_bind_option(mount)) {
    sys::fail("{}.options: a bind mount has no option {}; correct or remove it", mount.key,
              sys::quoted(*word));
  }
  // These belong to the filesystem, which a bind shares with its source.
  constexpr auto kFilesystemFlags =
      std::to_array<std::pair<const char*, unsigned long>>({{"sync", MS_SYNCHRONOUS},
                                                            {"dirsync", MS_DIRSYNC},
                                                            {"lazytime", MS_LAZYTIME},
                                                            {"iversion", MS_I_VERSION},
                                                            {"mand", MS_MANDLOCK}});
  for (const auto& [word, flag] : kFilesystemFlags) {
    if ((mount.options.flags & flag) != 0) {
      sys::log_warning(
          fmt::format("{}.options: \"{}\" has no effect on a bind mount", mount.key, word));
    }
  }
}

void check_link_options(const spec::Mount& mount) {
  const std::vector<std::string> words = mount.options.links.words();
  if (!words.empty() && (!mount.is_bind() || (mount.options.flags & MS_REMOUNT) != 0)) {
    sys::fail("{}.options: {} applies only to a new bind mount", mount.key, words.front());
  }
  if (mount.options.links.copy_source && words.size() > 1) {
    sys::fail("{}.options: {} and {} exclude each other", mount.key, words.front(), words.back());
  }
}

// Nothing if the mount is to be made as usual.
std::optional<std::string> link_to_copy(const spec::Mount& mount) {
  if (!mount.options.links.copy_source) {
    return std::nullopt;
  }
  return sys::with_context(step_name(mount), [&]() -> std::optional<std::string> {
    const auto status = sys::try_stat(AT_FDCWD, mount.source);
    return status && S_ISLNK(status->st_mode)
               ? std::optional(sys::read_link(AT_FDCWD, mount.source))
               : std::nullopt;
  });
}

std::vector<launch::LaterChange> later_changes(const spec::MountOptions& options) {
  std::vector<launch::LaterChange> changes;
  for (const unsigned long propagation : options.propagation) {
    const auto depth = (propagation & MS_REC) != 0 ? sys::Depth::kRecursive : sys::Depth::kTop;
    changes.push_back({{.propagation = propagation & ~MS_REC}, depth});
  }
  if ((options.recursive_set | options.recursive_clear) != 0) {
    changes.push_back({{options.recursive_set, options.recursive_clear}, sys::Depth::kRecursive});
  }
  return changes;
}

// As with runc: a bind with no flags keeps its source's, and one with any gets those alone.
launch::BindMount bind_step(const spec::Mount& mount, size_t index) {
  spec::MountOptions options = mount.options;
  const bool names_flags =
      ((options.flags | options.cleared) & ~(MS_BIND | MS_REC | MS_REMOUNT)) != 0;
  if (is_filled_first(mount)) {
    options.flags &= ~MS_RDONLY;
  }
  return {.destination = mount.destination,
          .source = mount.source,
          .depth = (options.flags & MS_REC) != 0 ? sys::Depth::kRecursive : sys::Depth::kTop,
          .named = named_flags(options),
          .implied_clear =
              names_flags ? sys::mount_attributes(kPerMountFlags & ~mount.options.flags) : 0,
          .mount_index = static_cast<int>(index),
          .id_mapped = options.id_map != spec::IdMapDepth::kNone,
          .binds_link = options.links.bind_source,
          .covers_link = options.links.cover_destination,
          .changes = later_changes(options)};
}

bool takes_label(const spec::Mount& mount) {
  // The kernel labels these itself, and shares them with others.
  constexpr auto kLabelled =
      std::to_array<std::string_view>({"proc", "sysfs", "mqueue", "cgroup2"});
  const auto is_own_label = [](const std::string& option) {
    return option.starts_with("context=") || option.starts_with("defcontext=") ||
           option.starts_with("rootcontext=");
  };
  return !sys::contains(kLabelled, mount.type) &&
         std::ranges::none_of(mount.options.data, is_own_label);
}

std::string filesystem_data(const spec::Mount& mount, const spec::Config& config) {
  std::vector<std::string> data = mount.options.data;
  if (!config.mount_label.empty() && takes_label(mount)) {
    // Quoted, since a comma parts the label's categories too.
    data.push_back(fmt::format("{}=\"{}\"", spec::label_option(config), config.mount_label));
  }
  return sys::join(data, ",");
}

launch::MountFilesystem filesystem_step(const spec::Mount& mount, const spec::Config& config) {
  // Without an IPC namespace it is the host's own.
  const bool is_own_mqueue = mount.type == "mqueue" && config.has_namespace(CLONE_NEWIPC);
  return {.destination = mount.destination,
          .type = mount.type,
          .source = mount.source.empty() ? mount.type : mount.source,
          .flags = mount.options.flags & ~(is_filled_first(mount) ? uint64_t{MS_RDONLY} : 0),
          .data = filesystem_data(mount, config),
          .keeps_mode = mount.type == "tmpfs",
          .copy_up = mount.options.copy_up,
          .root_label = is_own_mqueue ? config.mount_label : ""};
}

// Without a cgroup namespace, v1 shows only the container's own directories.
void add_hierarchy(launch::Steps& steps, const spec::Mount& mount, const spec::Config& config,
                   const cgroup::Hierarchy& hierarchy, unsigned long flags) {
  const std::string destination = sys::join_path(mount.destination, hierarchy.name);
  const bool is_unified = hierarchy.options.empty();
  if (config.has_namespace(CLONE_NEWCGROUP) || hierarchy.name.empty()) {
    const char* type = is_unified ? "cgroup2" : "cgroup";
    steps.add(step_name(mount), launch::MountFilesystem{.destination = destination,
                                                        .type = type,
                                                        .source = type,
                                                        .flags = flags,
                                                        .data = hierarchy.options,
                                                        .fallback_source = hierarchy.directory});
  } else {
    steps.add(step_name(mount), launch::BindMount{.destination = destination,
                                                  .source = hierarchy.directory,
                                                  .named = {.set = sys::mount_attributes(flags)}});
  }
  if (hierarchy.name.find(',') != std::string::npos) {
    for (const std::string_view controller : sys::split(hierarchy.name, ',')) {
      steps.add(step_name(mount),
                launch::MakeSymlink{sys::join_path(mount.destination, controller), hierarchy.name});
    }
  }
}

void add_cgroup_mount(launch::Steps& steps, const spec::Mount& mount, const spec::Config& config,
                      const cgroup::Cgroup& cgroup) {
  for (const std::string& word : mount.options.data) {
    sys::log_warning(
        fmt::format("{}.options: \"{}\" has no effect on a cgroup mount", mount.key, word));
  }
  // A container with no cgroup of its own would be given its caller's (CVE-2023-25809).
  const unsigned long flags = mount.options.flags | (cgroup.exists() ? 0 : uint64_t{MS_RDONLY});
  const std::vector<cgroup::Hierarchy> hierarchies = cgroup.hierarchies();
  const bool is_unified = hierarchies.size() == 1 && hierarchies[0].name.empty();
  if (!is_unified) {
    spec::Mount holder = mount;
    holder.type = holder.source = "tmpfs";
    holder.options = {.flags = flags & ~MS_RDONLY, .data = {"mode=755"}};
    steps.add(step_name(mount), filesystem_step(holder, config));
  }
  for (const cgroup::Hierarchy& hierarchy : hierarchies) {
    add_hierarchy(steps, mount, config, hierarchy, flags);
  }
  if (!is_unified && (flags & MS_RDONLY) != 0) {
    steps.add(step_name(mount), launch::ChangeMount{mount.destination, {.set = MOUNT_ATTR_RDONLY}});
  }
}

void add_bind(launch::Steps& steps, const spec::Mount& mount, size_t index) {
  if (const auto target = link_to_copy(mount)) {
    steps.add(
        step_name(mount),
        launch::MakeSymlink{.path = mount.destination, .target = *target, .must_match = true});
  } else {
    steps.add(step_name(mount), bind_step(mount, index));
  }
}

void add_mount(launch::Steps& steps, const spec::Config& config, size_t index,
               const cgroup::Cgroup& cgroup) {
  const spec::Mount& mount = config.mounts[index];
  check_link_options(mount);
  if (mount.is_bind()) {
    check_bind_options(mount);
  }
  if ((mount.options.flags & MS_REMOUNT) != 0 && mount.is_bind()) {
    steps.add(step_name(mount), launch::ChangeMount{mount.destination, named_flags(mount.options)});
  } else if ((mount.options.flags & MS_REMOUNT) != 0) {
    steps.add(step_name(mount), launch::Remount{mount.destination, mount.options.flags,
                                                sys::join(mount.options.data, ",")});
  } else if (mount.is_bind()) {
    add_bind(steps, mount, index);
    return;  // its destination may now be a link, which later steps would follow
  } else if (mount.type == "cgroup") {
    add_cgroup_mount(steps, mount, config, cgroup);
  } else {
    steps.add(step_name(mount), filesystem_step(mount, config));
  }
  for (const auto& [change, depth] : later_changes(mount.options)) {
    steps.add(step_name(mount), launch::ChangeMount{mount.destination, change, depth});
  }
}

launch::RootMethod root_method(const spec::Config& config, bool no_pivot) {
  if (!config.has_namespace(CLONE_NEWNS)) {
    return launch::RootMethod::kChroot;
  }
  return no_pivot ? launch::RootMethod::kMove : launch::RootMethod::kPivot;
}

}  // namespace

launch::OpenRoot open_root_step(const spec::Config& config, const Additions& additions) {
  unsigned long propagation = MS_SLAVE;
  if (!config.has_namespace(CLONE_NEWNS)) {
    propagation = 0;
  } else if ((config.root_propagation & MS_SHARED) != 0) {
    propagation = MS_SHARED;
  } else if (config.root_propagation == (MS_PRIVATE | MS_REC)) {
    propagation = MS_PRIVATE;
  }
  return {config.rootfs, additions.root_mount, propagation, additions.rootfs_identity};
}

void add_mount_steps(launch::Steps& steps, const spec::Config& config,
                     const cgroup::Cgroup& cgroup) {
  if ((config.root_propagation & MS_SLAVE) == 0) {
    steps.add("root.path", launch::ChangeMount{"/", {.propagation = MS_PRIVATE}});
  }
  for (size_t index = 0; index < config.mounts.size(); ++index) {
    add_mount(steps, config, index, cgroup);
  }
}

void add_root_entry_steps(launch::Steps& steps, const spec::Config& config, bool no_pivot) {
  for (const spec::Mount& mount : config.mounts) {
    if (is_filled_first(mount)) {
      steps.add(step_name(mount),
                launch::ChangeMount{mount.destination, {.set = MOUNT_ATTR_RDONLY}});
    }
  }
  if (config.read_only_root) {
    steps.add("root.readonly", launch::ChangeMount{"/", {.set = MOUNT_ATTR_RDONLY}});
  }
  for (const std::string& path : config.read_only_paths) {
    steps.add("linux.readonlyPaths: " + path, launch::MakeReadOnly{path});
  }
  const auto mask_options = sys::with_label({}, config.mount_label);
  for (const std::string& path : config.masked_paths) {
    steps.add("linux.maskedPaths: " + path, launch::MaskPath{path, mask_options});
  }
  steps.add("root.path", launch::EnterRoot{root_method(config, no_pivot),
                                           (config.root_propagation & MS_SHARED) != 0});
  if (const unsigned long wanted = config.root_propagation; wanted != 0) {
    // Recursion would undo what the mounts' own options asked for.
    const bool recursive = (wanted & MS_REC) != 0 && (wanted & MS_PRIVATE) == 0;
    steps.add("linux.rootfsPropagation",
              launch::ChangeMount{"/",
                                  {.propagation = wanted & ~MS_REC},
                                  recursive ? sys::Depth::kRecursive : sys::Depth::kTop});
  }
}

}  // namespace runwax::runtime
