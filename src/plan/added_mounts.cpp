#include "added_mounts.hpp"

#include <algorithm>

#include "runwax/plan/config_rules.hpp"
#include "runwax/plan/pod.hpp"
#include "runwax/plan/podman_image.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::plan {
namespace {

constexpr std::string_view kInitPaths = "/run/podman-init /dev/init /sbin/docker-init";
constexpr std::string_view kFipsConfigOfImage = "/usr/share/crypto-policies/default-fips-config";

// The engine keeps a container's files in two directories named ID/userdata, of which the bundle is
// one. Gives the rest of the source's path, or nothing if it lies elsewhere.
std::string place_among_engines_files(const spec::Mount& mount, const spec::Config& config) {
  if (!mount.is_bind() || !is_podmans_directory(config.bundle)) {
    return "";
  }
  const std::string own =
      fmt::format("-containers/{}/userdata", sys::base_name(sys::parent_path(config.bundle)));
  const size_t start = mount.source.find(own + "/");
  return start == std::string::npos ? "" : sys::clean_path(mount.source.substr(start + own.size()));
}

// podman may have the image at another path than the config's root.
bool comes_from_image(const spec::Mount& mount, std::string_view path) {
  return mount.is_bind() && mount.source.ends_with(path) && mount.source != path;
}

// The receipt describes a grant's whole view, so nothing of runwax's own may lie over a part of it.
void require_outside_grants(const spec::Mount& mount, const AcceptedPlan& plan) {
  for (const Grant& grant : plan.grants) {
    if (sys::path_within(mount.destination, grant.target)) {
      throw refuse_mount(
          code::kGrantOverlap, mount, "would cover a part of grant " + sys::quoted(grant.alias),
          "give that grant another target, since the engine adds the mount on a host in FIPS mode");
    }
  }
}

// On a host in FIPS mode, the engine switches an image with crypto-policies to its own FIPS policy.
bool substitute_fips_policy(const spec::Mount& mount, const std::string& place,
                            AcceptedPlan& plan) {
  if (mount.destination == kCryptoBackEnds && comes_from_image(mount, kFipsBackEnds)) {
    plan.substitutes.fips.back_ends = true;
  } else if (mount.destination == kCryptoConfig &&
             (place == "/fips-config" || comes_from_image(mount, kFipsConfigOfImage))) {
    plan.substitutes.fips.config = true;
  } else {
    return false;
  }
  require_outside_grants(mount, plan);
  return true;
}

// It holds the host's subscriptions, and in FIPS mode an empty file that says so.
void survey_secrets_directory(const spec::Mount& mount, Substitutes& own) {
  own.secrets_directory = true;
  const sys::Fd directory = sys::try_open(AT_FDCWD, mount.source, O_RDONLY | O_DIRECTORY);
  if (!directory) {
    return;
  }
  for (const std::string& name : sys::list_directory(directory.get())) {
    if (name == kFipsMarker) {
      own.fips.marker = true;
    } else {
      own.withheld.emplace_back("subscriptions");
    }
  }
}

// For each line of mounts.conf, the engine copies the host's files to a path like the destination.
void withhold_subscription(const spec::Mount& mount, Substitutes& own) {
  if (mount.destination == "/run/secrets") {
    survey_secrets_directory(mount, own);
    return;
  }
  own.withheld.emplace_back("subscriptions");
  // Distributions put the host's credentials there, which no user asked for.
  if (!sys::path_within(mount.destination, "/run/secrets")) {
    own.notes.push_back(
        fmt::format("the run does not get {}, which the engine adds for mounts.conf; to give it "
                    "files of the host, ask for a path of the policy by io.runwax.grant.ALIAS",
                    sys::quoted(mount.destination)));
  }
}

// conmon listens there, and passes on to the host's service manager what it hears.
void withhold_notify_socket(const spec::Mount& mount, AcceptedPlan& plan) {
  plan.substitutes.withheld.emplace_back("notify-socket");
  plan.substitutes.notify_socket = sys::join_path(mount.source, "notify.sock");
  if (plan.config.process) {
    std::erase(plan.config.process->env, "NOTIFY_SOCKET=/run/notify/notify.sock");
  }
}

}  // namespace

bool substitute_added_mount(const spec::Mount& mount, AcceptedPlan& plan) {
  const std::string place = place_among_engines_files(mount, plan.config);
  if (place == "/notify" && mount.destination == "/run/notify") {
    withhold_notify_socket(mount, plan);
    return true;
  }
  // A time zone is no secret, and is judged as any other.
  if (place == mount.destination && place != "/etc/localtime" && !place.starts_with("/secrets/")) {
    withhold_subscription(mount, plan.substitutes);
    return true;
  }
  return is_podmans_directory(plan.config.bundle) && substitute_fips_policy(mount, place, plan);
}

std::optional<Refusal> refuse_added_mount(const spec::Mount& mount, const spec::Config& config) {
  const bool is_podman = is_podmans_directory(config.bundle) && !pod_uid(config);
  if (sys::contains(sys::words(kInitPaths), mount.destination)) {
    return Refusal(code::kInitDenied, "--init would run a program from the host",
                   "leave it out, or give --init=false if the engine's settings add it: runwax "
                   "already reaps orphans and forwards signals");
  }
  const std::string place = place_among_engines_files(mount, config);
  if (place.starts_with("/secrets/")) {
    return refuse_mount(code::kMountDenied, mount, "is one of podman's secrets",
                        "leave out --secret, and ask for a secret of the policy by the annotation "
                        "io.runwax.plan.secrets");
  }
  if (is_podman && mount.destination == "/sys/fs/cgroup/systemd") {
    return refuse_mount(code::kMountDenied, mount, "is the host's, which podman adds for systemd",
                        "give --systemd=false, since a run cannot have systemd as its init");
  }
  if (!place.empty()) {
    return refuse_mount(code::kMountDenied, mount, "is a file that the engine made",
                        is_podman ? "leave out the flag that asks for it, such as --chrootdirs"
                                  : "leave out the pod's annotation that asks for it");
  }
  return std::nullopt;
}

std::string way_to_leave_out(const spec::Config& config) {
  if (pod_uid(config)) {
    return "leave out that volumeMount";
  }
  return is_podmans_directory(config.bundle)
             ? "remove it from podman's flags or from the volumes and mounts of containers.conf"
             : "remove it from the engine's flags";
}

}  // namespace runwax::plan
