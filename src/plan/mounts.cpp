#include <sys/mount.h>

#include "added_mounts.hpp"
#include "runwax/plan/config_rules.hpp"
#include "runwax/plan/pod.hpp"
#include "runwax/plan/rewritten.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::plan {
namespace {

constexpr std::string_view kOwnFiles =
    "/etc/hosts /etc/hostname /etc/resolv.conf /etc/localtime /run/.containerenv";
constexpr std::string_view kTokenPaths =
    "/var/run/secrets/kubernetes.io/serviceaccount /run/secrets/kubernetes.io/serviceaccount";

// Engines name the volume for an image's VOLUME by a random id: volumes/ID/_data, or volumes/ID
// under containerd. A wrong guess exposes nothing, since the source is never used.
bool is_anonymous_volume(const spec::Mount& mount) {
  const std::string volume =
      sys::base_name(mount.source) == "_data" ? sys::parent_path(mount.source) : mount.source;
  const std::string_view id = sys::base_name(volume);
  return mount.is_bind() && sys::base_name(sys::parent_path(volume)) == "volumes" &&
         id.size() == 64 && id.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// A pod may move it, but the kubelet keeps its source under pods/UID/containers.
bool is_termination_log(const spec::Mount& mount, const std::optional<std::string>& pod) {
  return mount.destination == "/dev/termination-log" ||
         (pod && mount.source.find(fmt::format("/pods/{}/containers/", *pod)) != std::string::npos);
}

// podman adds an unknown user to the image's files or, with --read-only, to copies in the bundle.
bool is_engines_user_list(const spec::Mount& mount, const std::string& bundle) {
  return (mount.destination == "/etc/passwd" || mount.destination == "/etc/group") &&
         mount.source == sys::join_path(bundle, sys::base_name(mount.destination));
}

void read_engine_file(const spec::Mount& mount, const Fence& fence, AcceptedPlan& plan) {
  Substitutes& own = plan.substitutes;
  const auto file = find_engine_file(mount, plan.config);
  if (mount.destination == "/etc/localtime") {
    own.zone = read_zone_file(mount, plan.config, fence);
  } else if (!file && has_known_engine(plan.config)) {
    throw refuse_mount(
        code::kMountDenied, mount, "comes from the host, and a run has its own",
        way_to_leave_out(plan.config) + "; --hostname and --add-host have their effect");
  } else if (mount.destination == "/etc/hosts") {
    own.engines_hosts = file;
  } else if (mount.destination == "/etc/resolv.conf" && file &&
             file->keeper == EngineFile::Keeper::kPodman && !file->is_shared) {
    // A pod's may be older than the host's, from which it was made.
    own.engines_resolver = file;
  }
}

// False if the mount is none of those that engines add on their own.
bool substitute(const spec::Mount& mount, const std::optional<std::string>& pod, const Fence& fence,
                AcceptedPlan& plan) {
  Substitutes& own = plan.substitutes;
  if (sys::contains(sys::words(kOwnFiles), mount.destination)) {
    if (mount.destination.starts_with("/etc/")) {
      read_engine_file(mount, fence, plan);
    }
    own.files.push_back(mount.destination);
  } else if (mount.destination == "/dev/shm") {
    own.shm = true;
  } else if (mount.destination == "/run/secrets") {
    own.secrets_directory = true;
  } else if (is_termination_log(mount, pod)) {
    own.withheld.emplace_back("termination-log");
  } else if (sys::contains(sys::words(kTokenPaths), mount.destination)) {
    own.withheld.emplace_back("service-account-token");
  } else if (is_engines_user_list(mount, plan.config.bundle)) {
    own.withheld.emplace_back(sys::base_name(mount.destination));
  } else {
    return false;
  }
  return true;
}

template <typename Number>
Number option_number(std::string_view value, int base) {
  const auto number = sys::parse_number<Number>(value, base);
  if (!number) {
    sys::fail("{} is not a number", sys::quoted(value));
  }
  return *number;
}

// As tmpfs reads it: a percentage is of the host's memory.
uint64_t tmpfs_bytes(std::string_view value) {
  if (!value.ends_with('%')) {
    return sys::parse_size(value);
  }
  const uint64_t pages = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) *
                         option_number<uint16_t>(value.substr(0, value.size() - 1), 10) / 100;
  return pages * static_cast<uint64_t>(::getpagesize());
}

void read_tmpfs_option(std::string_view option, PrivateMount& made) {
  const size_t equals = std::min(option.find('='), option.size());
  const std::string_view name = option.substr(0, equals);
  const std::string_view value = option.substr(std::min(equals + 1, option.size()));
  if (name == "size") {
    const uint64_t bytes = tmpfs_bytes(value);
    made.size = bytes == 0 ? std::nullopt : std::optional(bytes);  // to tmpfs, 0 is no bound
  } else if (name == "mode") {
    made.mode = option_number<mode_t>(value, 8) & ALLPERMS;
  } else if (name == "uid") {
    made.uid = option_number<uid_t>(value, 10);
  } else if (name == "gid") {
    made.gid = option_number<gid_t>(value, 10);
  } else {
    sys::fail("a planned run knows size, mode, uid and gid");
  }
}

PrivateMount private_mount(const spec::Mount& mount) {
  if (policy::is_system_path(mount.destination)) {
    throw refuse_mount(code::kMountDenied, mount, "would cover the root, /proc, /sys or /dev",
                       "choose another place");
  }
  PrivateMount made{
      .destination = mount.destination,
      .kind = mount.is_bind() ? PrivateMount::Kind::kVolume : PrivateMount::Kind::kTmpfs,
      .copy_image = mount.is_bind() || mount.options.copy_up,
      .read_only = mount.is_read_only(),
      .exec = (mount.options.flags & MS_NOEXEC) == 0};
  for (const std::string& option : mount.options.data) {
    try {
      read_tmpfs_option(option, made);
    } catch (const sys::Error& error) {
      throw refuse_mount(
          code::kMountDenied, mount,
          fmt::format("has an unusable option {}", sys::quoted(option.substr(0, option.find('=')))),
          fmt::format("correct or remove it: {}", error.what()));
    }
  }
  return made;
}

Refusal refuse_stray(const spec::Mount& mount, const spec::Config& config) {
  if (!mount.is_bind()) {
    return refuse_mount(code::kMountDenied, mount,
                        fmt::format("is a filesystem of type {}", sys::quoted(mount.type)),
                        "leave it out, or use a tmpfs or a grant");
  }
  return refuse_mount(code::kMountDenied, mount, "comes from the host and is no grant",
                      way_to_leave_out(config) +
                          ", or ask for a path of the policy with that "
                          "target by the annotation io.runwax.grant.ALIAS=ACCESS");
}

class MountJudge {
 public:
  MountJudge(AcceptedPlan& plan, const Fence& fence)
      : plan_(plan), fence_(fence), pod_(pod_uid(plan.config)) {}

  void judge(const spec::Mount& mount) {
    const bool is_private =
        is_anonymous_volume(mount) || (!mount.is_bind() && mount.type == "tmpfs");
    if (substitute_added_mount(mount, plan_)) {
      return;
    }
    if (Grant* grant = grant_over(mount.destination)) {
      judge_in_grant(mount, is_private, *grant);
    } else if (kernel_.take(mount) || substitute(mount, pod_, fence_, plan_)) {
      return;
    } else if (is_private) {
      directories_.insert_or_assign(mount.destination, private_mount(mount));
    } else {
      throw refuse_added_mount(mount, plan_.config).value_or(refuse_stray(mount, plan_.config));
    }
  }

  void require_mounted(const Grant& grant) const {
    if (grant.origin == policy::Origin::kWithin && !sys::contains(mounted_, grant.alias)) {
      throw Refusal(
          code::kGrantSource,
          fmt::format("grant {} takes what the engine bind-mounts at {}, and there is "
                      "nothing",
                      sys::quoted(grant.alias), grant.target),
          pod_ ? "add a volumeMount there" : fmt::format("add -v DIRECTORY:{}:ro", grant.target));
    }
  }

  void finish() {
    kernel_.install(plan_.config);
    for (auto& entry : directories_) {
      plan_.substitutes.directories.push_back(std::move(entry.second));
    }
    if (plan_.images.measure && plan_.rootfs) {
      cover_unmeasured_files();
    }
    // The relay's resolver and the plan's own secrets take these places.
    if (plan_.has_egress()) {
      std::erase(plan_.substitutes.files, "/etc/resolv.conf");
    }
    for (const auto& [name, secret] : plan_.secrets) {
      plan_.substitutes.secrets_directory &= !secret.variable.empty();
    }
    list_hostname();
    policy::sort_unique(plan_.substitutes.files);
    policy::sort_unique(plan_.substitutes.withheld);
  }

 private:
  // Not if it is a name of the egress too, for which the relay would then never be asked.
  void list_hostname() {
    const std::string name = sys::lower_case(plan_.config.hostname);
    const auto covers = [&](const auto& egress) {
      return std::ranges::any_of(egress.second,
                                 [&](const auto& rule) { return rule.covers(name); });
    };
    if (sys::contains(plan_.substitutes.files, "/etc/hosts") &&
        std::ranges::none_of(plan_.egress, covers)) {
      plan_.substitutes.listed_hostname = plan_.config.hostname;
    }
  }

  void cover_unmeasured_files() {
    const sys::Root image(sys::duplicate(plan_.rootfs.get()));
    for (const std::string_view name : kRewrittenFiles) {
      const std::string path(name);
      const sys::Fd file = image.open_if_present(path, O_PATH | O_NOFOLLOW);
      if (file && S_ISREG(sys::stat_fd(file.get()).st_mode) && grant_over(path) == nullptr) {
        plan_.substitutes.files.push_back(path);
      }
    }
  }

  Grant* grant_over(const std::string& destination) {
    for (Grant& grant : plan_.grants) {
      if (sys::path_within(destination, grant.target)) {
        return &grant;
      }
    }
    return nullptr;
  }

  void judge_in_grant(const spec::Mount& mount, bool is_private, Grant& grant) {
    const std::string named = "grant " + sys::quoted(grant.alias);
    if (mount.destination != grant.target) {
      throw refuse_mount(code::kGrantOverlap, mount, "would cover a part of " + named,
                         "leave it out (an image's VOLUME, by --image-volume=ignore), or give the "
                         "grant another target");
    }
    // The view takes the place of an image's VOLUME, and of the files that engines add.
    if (is_private || (grant.origin != policy::Origin::kWithin &&
                       sys::contains(sys::words(kOwnFiles), mount.destination))) {
      return;
    }
    if (grant.origin != policy::Origin::kWithin && grant.origin != policy::Origin::kEnrolled) {
      throw refuse_mount(
          code::kMountDenied, mount, "is at the target of " + named,
          way_to_leave_out(plan_.config) + ": the policy says where this grant comes from");
    }
    if (sys::contains(mounted_, grant.alias)) {
      throw refuse_mount(code::kGrantOverlap, mount, "is the second one for " + named, "keep one");
    }
    mounted_.push_back(grant.alias);
    take_source(mount, named, grant);
  }

  void take_source(const spec::Mount& mount, const std::string& named, Grant& grant) {
    if (!mount.is_bind()) {
      throw refuse_mount(code::kGrantSource, mount,
                         "is no plain bind mount, as " + named + " needs", "leave out :O");
    }
    // A copy needs no map, since all of it belongs to the workload's user.
    if (mount.options.id_map != spec::IdMapDepth::kNone) {
      plan_.id_mapped.emplace(grant.alias, mount);
    }
    if (grant.access == policy::Access::kDirect && mount.is_read_only()) {
      throw refuse_mount(code::kGrantDenied, mount, "is read-only, and " + named + " is direct",
                         "leave out :ro, or ask for another access");
    }
    // Without it, the origin has already been refused.
    if (grant.origin_fd) {
      open_within(grant, mount.source, pod_, fence_);
    }
  }

  AcceptedPlan& plan_;
  const Fence& fence_;
  std::optional<std::string> pod_;
  KernelMounts kernel_;
  std::map<std::string, PrivateMount> directories_;
  std::vector<std::string> mounted_;  // aliases
};

}  // namespace

Refusal refuse_mount(std::string_view code, const spec::Mount& mount, std::string_view fault,
                     std::string_view remedy) {
  return {code, fmt::format("the mount at {} {}", sys::quoted(mount.destination), fault), remedy,
          fmt::format("{} {}", mount.key, fault)};
}

void judge_mounts(AcceptedPlan& plan, const Fence& fence, Problems& problems) {
  problems.attempt([&] { require_default_network(plan.config); });
  MountJudge judge(plan, fence);
  for (const spec::Mount& mount : plan.config.mounts) {
    problems.attempt([&] { judge.judge(mount); });
  }
  for (const Grant& grant : plan.grants) {
    problems.attempt([&] { judge.require_mounted(grant); });
  }
  judge.finish();
}

}  // namespace runwax::plan
