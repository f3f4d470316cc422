#include "runwax/plan/engine_files.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "podman_ports.hpp"
#include "runwax/plan/annotations.hpp"
#include "runwax/plan/config_rules.hpp"
#include "runwax/plan/pod.hpp"
#include "runwax/plan/podman_image.hpp"
#include "runwax/plan/sources.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::plan {
namespace {

using Keeper = EngineFile::Keeper;

constexpr std::string_view kAskForNamesByEgress =
    "a run resolves only the names of its egress rules, and does so by the host's resolver";

// Docker has DATA/containers/ID, and containerd names the bundle by the same id.
bool lies_in_dockers_directory(const spec::Mount& mount, const spec::Config& config) {
  const std::string directory = sys::parent_path(mount.source);
  return sys::base_name(sys::parent_path(directory)) == "containers" &&
         sys::base_name(directory) == sys::base_name(config.bundle);
}

// Null under another engine.
json::Value read_dockers_record(const spec::Config& config, const char* name) {
  const auto mount = std::ranges::find_if(config.mounts, [&](const spec::Mount& one) {
    return one.destination.starts_with("/etc/") && lies_in_dockers_directory(one, config);
  });
  if (mount == config.mounts.end()) {
    return {};
  }
  const std::string path = sys::join_path(sys::parent_path(mount->source), name);
  const auto text = sys::try_read_file(AT_FDCWD, path);
  return text ? json::Document(path, *text).value() : json::Value();
}

// Of a line of /etc/hosts or /etc/resolv.conf.
std::vector<std::string> fields_of(std::string_view line) {
  std::string text(line.substr(0, line.find_first_of("#;")));
  std::ranges::replace(text, '\t', ' ');
  const std::vector<std::string_view> fields = sys::split(sys::trim(text), ' ');
  return {fields.begin(), fields.end()};
}

bool is_host_line(const std::vector<std::string>& fields) {
  in6_addr address{};
  return fields.size() > 1 && (::inet_pton(AF_INET, fields.front().c_str(), &address) == 1 ||
                               ::inet_pton(AF_INET6, fields.front().c_str(), &address) == 1);
}

HostLines host_lines_of(std::string_view text) {
  HostLines lines;
  for (const std::string_view line : sys::split(text, '\n')) {
    if (std::vector<std::string> fields = fields_of(line); is_host_line(fields)) {
      lines.push_back(std::move(fields));
    }
  }
  return lines;
}

// podman writes the added lines first, then the host's, then its own. It may have started from
// another file than the host's, and then the first line that could be of that file ends them.
HostLines::const_iterator end_of_podmans_added(const HostLines& lines, const HostLines& of_host) {
  if (const auto copied = std::ranges::find_end(lines, of_host); !copied.empty()) {
    return copied.begin();
  }
  return std::ranges::find_if(lines, [&](const std::vector<std::string>& fields) {
    return sys::contains(fields, "localhost") || (!of_host.empty() && fields == of_host.front());
  });
}

// The kubelet keeps the volumes of a pod under pods/UID.
bool lies_in_other_pod(const std::string& path, const spec::Config& config) {
  const auto pod = pod_uid(config);
  return pod && path.find("/pods/") != std::string::npos &&
         path.find(fmt::format("/pods/{}/", *pod)) == std::string::npos;
}

}  // namespace

std::optional<EngineFile> find_engine_file(const spec::Mount& mount, const spec::Config& config) {
  const std::string directory = sys::parent_path(mount.source);
  if (const auto pod = pod_uid(config)) {
    return mount.source.ends_with(fmt::format("/pods/{}/etc-hosts", *pod))
               ? std::optional(EngineFile{Keeper::kKubelet, mount.source, true})
               : std::nullopt;
  }
  if (sys::base_name(mount.source) != sys::base_name(mount.destination)) {
    return std::nullopt;
  }
  if (lies_in_dockers_directory(mount, config)) {
    return EngineFile{Keeper::kDocker, mount.source};
  }
  // podman keeps them in its run root, beneath the same names as the bundle in its store.
  if (is_podmans_directory(directory)) {
    const auto id = [](const std::string& userdata) {
      return std::string(sys::base_name(sys::parent_path(userdata)));
    };
    return EngineFile{Keeper::kPodman, mount.source, id(directory) != id(config.bundle)};
  }
  return std::nullopt;
}

bool has_known_engine(const spec::Config& config) {
  return !pod_uid(config) && (is_podmans_directory(config.bundle) ||
                              sys::base_name(sys::parent_path(config.bundle)) == "moby");
}

bool is_usual_localhost(const std::vector<std::string>& line) {
  return sys::contains(line, "localhost") && (line.front() == "127.0.0.1" || line.front() == "::1");
}

// Docker's own lines name localhost, IPv6's groups or the container. The kubelet writes the added
// ones last, after a comment.
HostLines added_host_lines(Keeper keeper, std::string_view text, std::string_view hosts_of_host,
                           const std::string& hostname) {
  if (keeper == Keeper::kKubelet) {
    text.remove_prefix(std::min(text.find("# Entries added by HostAliases"), text.size()));
  }
  HostLines added = host_lines_of(text);
  if (keeper == Keeper::kPodman) {
    added.erase(end_of_podmans_added(added, host_lines_of(hosts_of_host)), added.end());
  } else if (keeper == Keeper::kDocker) {
    std::erase_if(added, [&](const std::vector<std::string>& line) {
      return is_usual_localhost(line) || line[1].starts_with("ip6-") ||
             sys::contains(line, hostname);
    });
  }
  return added;
}

std::optional<std::string> advise_on_resolver(std::string_view text,
                                              std::string_view resolvers_of_host) {
  // Where the host has only a local server, and those of slirp4netns and pasta.
  constexpr std::string_view kOfPodman =
      "nameserver search options 8.8.8.8 8.8.4.4 2001:4860:4860::8888 2001:4860:4860::8844 "
      "10.0.2.3 fd00::3 169.254.0.1 169.254.1.1";
  // A network with names has its own server, at an address that only podman knows.
  if (text.find("dns.podman") != std::string_view::npos) {
    return std::nullopt;
  }
  std::vector<std::string> usual = sys::words(kOfPodman);
  for (const std::string_view line : sys::split(resolvers_of_host, '\n')) {
    std::ranges::move(fields_of(line), std::back_inserter(usual));
  }
  for (const std::string_view line : sys::split(text, '\n')) {
    for (const std::string& field : fields_of(line)) {
      if (!sys::contains(usual, field)) {
        return fmt::format("{} in podman's settings for DNS has no effect: {}", sys::quoted(field),
                           kAskForNamesByEgress);
      }
    }
  }
  return std::nullopt;
}

void require_default_network(const spec::Config& config) {
  const json::Value settings = read_dockers_record(config, "hostconfig.json");
  for (const char* key : {"Dns", "DnsSearch", "DnsOptions"}) {
    if (!settings[key].items().empty()) {
      throw Refusal(code::kSettingDenied,
                    fmt::format("the container has settings for DNS, but {}", kAskForNamesByEgress),
                    "leave out --dns, --dns-search and --dns-option");
    }
  }
  if (!settings["PortBindings"].items().empty() || settings["PublishAllPorts"].text() == "true" ||
      podman_publishes_ports(config)) {
    throw Refusal(code::kSettingDenied,
                  "--publish leads to the engine's network, which a run does not get",
                  "leave it out, and use the annotation io.runwax.plan.publish=PORT");
  }
}

std::string read_zone_file(const spec::Mount& mount, const spec::Config& config,
                           const Fence& fence) {
  constexpr off_t kLargestZone = 16 << 10;  // four times tzdata's largest
  constexpr std::string_view kWhat = "the mount at /etc/localtime";
  // Looked at before it is opened, because opening a device or a FIFO has effects of its own.
  const sys::Fd place = mount.is_bind() ? sys::try_open(AT_FDCWD, mount.source, O_PATH) : sys::Fd();
  if (place && S_ISREG(sys::stat_fd(place.get()).st_mode) &&
      sys::stat_fd(place.get()).st_size >= 4 && sys::stat_fd(place.get()).st_size <= kLargestZone) {
    fence.require_apart(place.get(), kWhat);
    fence.require_no_secret(place.get(), kWhat);
    if (lies_in_other_pod(sys::path_of(place.get()), config)) {
      throw refuse_mount(code::kMountDenied, mount, "is a file of another pod",
                         "mount the node's zone file, or pass the variable TZ");
    }
    std::string zone = sys::read_file(AT_FDCWD, sys::fd_path(place.get()), kLargestZone);
    if (zone.starts_with("TZif")) {
      return zone;
    }
  }
  throw refuse_mount(code::kMountDenied, mount, "is not the file of a time zone",
                     "leave it out, or pass the variable TZ");
}

std::optional<std::string> find_claimed_image(const spec::Config& config,
                                              const ListedImage* listed) {
  constexpr size_t kLongestName = 512;
  std::string name;
  try {
    name = listed != nullptr
               ? listed->name
               : read_dockers_record(config, "config.v2.json")["Config"]["Image"].text();
  } catch (const sys::Error&) {
    return std::nullopt;
  }
  // Under podman, an image may have set these itself.
  if (listed == nullptr || (listed->id.empty() && listed->fault.empty())) {
    for (const char* key : {"io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName",
                            "org.opencontainers.image.ref.name"}) {
      name = name.empty() ? find_annotation(config.annotations, key).value_or("") : name;
    }
  }
  return name.empty() ? std::nullopt : std::optional(name.substr(0, kLongestName));
}

}  // namespace runwax::plan
