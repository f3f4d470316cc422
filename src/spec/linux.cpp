#include "linux.hpp"

#include <net/if.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/personality.h>
#include <sys/stat.h>

#include <algorithm>

#include "names.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::spec {
namespace {

constexpr auto kNamespaceKinds = std::to_array<NamespaceKind>({
    {"cgroup", "cgroup", CLONE_NEWCGROUP},
    {"ipc", "ipc", CLONE_NEWIPC},
    {"mount", "mnt", CLONE_NEWNS},
    {"network", "net", CLONE_NEWNET},
    {"pid", "pid", CLONE_NEWPID},
    {"time", "time", CLONE_NEWTIME},
    {"user", "user", CLONE_NEWUSER},
    {"uts", "uts", CLONE_NEWUTS},
});

constexpr auto kPersonalities = std::to_array<NamedConstant>({
    {"LINUX", PER_LINUX},
    {"LINUX32", PER_LINUX32},
});

constexpr auto kMemoryModes = std::to_array<NamedConstant>({
    {"MPOL_DEFAULT", 0},
    {"MPOL_PREFERRED", 1},
    {"MPOL_BIND", 2},
    {"MPOL_INTERLEAVE", 3},
    {"MPOL_LOCAL", 4},
    {"MPOL_PREFERRED_MANY", 5},
    {"MPOL_WEIGHTED_INTERLEAVE", 6},
});

constexpr auto kMemoryFlags = std::to_array<NamedConstant>({
    {"MPOL_F_NUMA_BALANCING", 1 << 13},
    {"MPOL_F_RELATIVE_NODES", 1 << 14},
    {"MPOL_F_STATIC_NODES", 1 << 15},
});

void parse_namespaces(const json::Node& list, Config& config) {
  for (const json::Node& node : list.items()) {
    const std::string& type = node["type"].string();
    const auto* kind = std::find_if(kNamespaceKinds.begin(), kNamespaceKinds.end(),
                                    [&](const NamespaceKind& known) { return known.name == type; });
    if (kind == kNamespaceKinds.end()) {
      node["type"].fail(fmt::format("there is no namespace of type \"{}\"", type));
    }
    if (config.has_namespace(kind->flag)) {
      node["type"].fail(fmt::format("duplicated namespace: {} is listed twice", type));
    }
    const bool joins = !node["path"].string_or().empty();
    config.namespaces.push_back({*kind, joins ? absolute_path_of(node["path"]) : ""});
  }
}

void parse_user_namespace(const json::Node& node, Config& config) {
  config.id_mappings = parse_id_mappings(node);
  for (const std::string_view key : {"uidMappings", "gidMappings"}) {
    const bool given = !node[key].items().empty();
    if (given && !config.has_namespace(CLONE_NEWUSER)) {
      node[key].fail("needs a user namespace in linux.namespaces");
    }
    if (!given && config.makes_namespace(CLONE_NEWUSER)) {
      node[key].fail("a new user namespace needs mappings");
    }
  }
}

std::vector<TimeOffset> parse_time_offsets(const json::Node& map, const Config& config) {
  std::vector<TimeOffset> offsets;
  for (const auto& [clock, node] : map.members()) {
    if (!config.makes_namespace(CLONE_NEWTIME)) {
      map.fail("needs a new time namespace in linux.namespaces");
    }
    if (clock != "monotonic" && clock != "boottime") {
      node.fail("only the clocks monotonic and boottime have offsets");
    }
    offsets.push_back({std::string(clock), node["secs"].optional_number<int64_t>().value_or(0),
                       node["nanosecs"].optional_number<uint32_t>().value_or(0)});
  }
  return offsets;
}

Device parse_device(const json::Node& node) {
  const std::string& type = node["type"].string();
  if (type != "b" && type != "c" && type != "u" && type != "p") {
    node["type"].fail(fmt::format("invalid device type \"{}\"; use b, c, u or p", type));
  }
  return {.path = sys::clean_path(sys::resolve_path("/", node["path"].string())),
          .type = type == "u" ? 'c' : type[0],
          .major = node["major"].optional_number<uint32_t>().value_or(0),
          .minor = node["minor"].optional_number<uint32_t>().value_or(0),
          .mode = node["fileMode"].optional_number<mode_t>().value_or(0666) & ALLPERMS,
          .uid = parse_id(node["uid"]),
          .gid = parse_id(node["gid"])};
}

std::vector<NetDevice> parse_net_devices(const json::Node& map, const Config& config) {
  std::vector<NetDevice> devices;
  for (const auto& [host_name, node] : map.members()) {
    if (!config.has_namespace(CLONE_NEWNET)) {
      map.fail(
          "unable to move network devices without a NET namespace; list a network namespace in "
          "linux.namespaces");
    }
    const std::string name = node["name"].string_or();
    devices.push_back({std::string(host_name), name.empty() ? std::string(host_name) : name});
    for (const std::string& checked : {devices.back().host_name, devices.back().name}) {
      if (checked.empty() || checked.size() >= IFNAMSIZ || checked == "." || checked == ".." ||
          checked.find_first_of("/: \t\n") != std::string::npos) {
        node.fail(fmt::format("invalid network device name \"{}\"", checked));
      }
    }
  }
  return devices;
}

unsigned long parse_root_propagation(const json::Node& node) {
  if (node.string_or().empty()) {
    return 0;
  }
  const auto propagation = parse_mount_options({node.string()}).propagation;
  if (propagation.empty()) {
    node.fail(fmt::format("invalid value \"{}\"; use private, shared, slave or unbindable",
                          node.string()));
  }
  return propagation[0];
}

std::vector<std::string> parse_protected_paths(const json::Node& list, const Config& config) {
  std::vector<std::string> paths;
  for (const json::Node& path : list.items(kMaxMountPoints)) {
    if (!config.has_namespace(CLONE_NEWNS)) {
      list.fail("needs a mount namespace in linux.namespaces");
    }
    paths.push_back(absolute_path_of(path));
  }
  return paths;
}

std::optional<unsigned long> parse_personality(const json::Node& node) {
  if (!node["flags"].items().empty()) {
    node["flags"].fail("no flag is supported");
  }
  return node ? std::optional(constant_named(node["domain"], kPersonalities)) : std::nullopt;
}

std::optional<MemoryPolicy> parse_memory_policy(const json::Node& node) {
  if (!node) {
    return std::nullopt;
  }
  MemoryPolicy policy{
      static_cast<int>(constant_named(node["mode"], kMemoryModes, "memory policy mode") |
                       flags_named(node["flags"], kMemoryFlags, "memory policy flag")),
      parse_number_mask(node["nodes"], "memory policy node")};
  const std::string& mode = node["mode"].string();
  const bool takes_nodes = mode != "MPOL_DEFAULT" && mode != "MPOL_LOCAL";
  if (mode != "MPOL_PREFERRED" && takes_nodes == policy.nodes.empty()) {
    node["nodes"].fail(
        fmt::format("{} {}", mode, takes_nodes ? "needs at least one node" : "takes no nodes"));
  }
  return policy;
}

}  // namespace

std::span<const NamespaceKind> namespace_kinds() {
  return kNamespaceKinds;
}

std::vector<std::string> memory_policy_modes() {
  return names_of(kMemoryModes);
}

std::vector<std::string> memory_policy_flags() {
  return names_of(kMemoryFlags);
}

bool has_private_namespace(const Config& config, int flag) {
  const Namespace* wanted = config.find_namespace(flag);
  if (wanted == nullptr || wanted->path.empty()) {
    return wanted != nullptr;
  }
  const auto own = sys::try_stat_target(fmt::format("/proc/self/ns/{}", wanted->kind.file));
  const auto joined = sys::try_stat_target(wanted->path);
  // A missing path is reported when it is joined.
  return !own || !joined || !sys::same_file(*own, *joined);
}

void parse_linux(const json::Node& node, Config& config) {
  parse_namespaces(node["namespaces"], config);
  parse_user_namespace(node, config);
  config.time_offsets = parse_time_offsets(node["timeOffsets"], config);
  for (const json::Node& device : node["devices"].items(kMaxMountPoints)) {
    config.devices.push_back(parse_device(device));
  }
  config.net_devices = parse_net_devices(node["netDevices"], config);
  config.cgroups_path = bounded_path_of(node["cgroupsPath"]);
  config.resources = parse_resources(node["resources"]);
  config.intel_rdt = parse_intel_rdt(node["intelRdt"]);
  config.sysctls = parse_sysctls(node["sysctl"], config);
  config.seccomp = parse_seccomp(node["seccomp"]);
  config.root_propagation = parse_root_propagation(node["rootfsPropagation"]);
  config.masked_paths = parse_protected_paths(node["maskedPaths"], config);
  config.read_only_paths = parse_protected_paths(node["readonlyPaths"], config);
  config.mount_label = node["mountLabel"].string_or();
  config.personality = parse_personality(node["personality"]);
  config.memory_policy = parse_memory_policy(node["memoryPolicy"]);
}

}  // namespace runwax::spec
