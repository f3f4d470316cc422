#include "runwax/plan/config_keys.hpp"

#include <algorithm>
#include <array>

#include "runwax/refusal/codes.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::plan {
namespace {

// The keys of one kind of object, or of each object in a list. "key:KIND" is checked in turn; a
// bare key is a scalar, a list of scalars, a map with free keys, or refused as a whole.
// Add a key here only together with the rule that judges it, and its row in docs/policy.md.
struct ObjectKind {
  std::string_view name;
  std::string_view keys;
};

constexpr auto kObjectKinds = std::to_array<ObjectKind>({
    {"config",
     "ociVersion root:root process:process hostname domainname mounts:mount hooks:hooks "
     "annotations linux:linux"},
    {"root", "path readonly"},
    {"process",
     "terminal consoleSize:console user:user args env cwd capabilities:capabilities rlimits:rlimit "
     "noNewPrivileges apparmorProfile selinuxLabel oomScoreAdj scheduler:scheduler "
     "ioPriority:io-priority execCPUAffinity:affinity"},
    {"console", "height width"},
    {"user", "uid gid umask additionalGids"},
    {"capabilities", "bounding effective permitted inheritable ambient"},
    {"rlimit", "type soft hard"},
    {"scheduler", "policy nice priority flags runtime deadline period"},
    {"io-priority", "class priority"},
    {"affinity", "initial final"},
    {"mount", "destination type source options uidMappings:id-mapping gidMappings:id-mapping"},
    {"id-mapping", "containerID hostID size"},
    {"hooks",
     "prestart:hook createRuntime:hook createContainer:hook startContainer:hook poststart:hook "
     "poststop:hook"},
    {"hook", "path args env timeout"},
    {"linux",
     "namespaces:namespace uidMappings:id-mapping gidMappings:id-mapping timeOffsets:clocks "
     "devices:device netDevices cgroupsPath resources:resources intelRdt sysctl seccomp:seccomp "
     "rootfsPropagation maskedPaths readonlyPaths mountLabel personality:personality "
     "memoryPolicy:memory-policy"},
    {"namespace", "type path"},
    {"clocks", "monotonic:offset boottime:offset"},
    {"offset", "secs nanosecs"},
    {"device", "path type major minor fileMode uid gid"},
    {"personality", "domain flags"},
    {"memory-policy", "mode nodes flags"},
    {"seccomp",
     "defaultAction defaultErrnoRet architectures flags listenerPath listenerMetadata "
     "syscalls:syscall"},
    {"syscall", "names action errnoRet args:argument"},
    {"argument", "index value valueTwo op"},
    {"resources",
     "devices:device-rule memory:memory cpu:cpu pids:pids blockIO:block-io "
     "hugepageLimits:hugepages network:network rdma unified"},
    {"device-rule", "allow type major minor access"},
    {"memory",
     "limit reservation swap kernel kernelTCP swappiness disableOOMKiller useHierarchy "
     "checkBeforeUpdate"},
    {"cpu", "shares quota burst period realtimeRuntime realtimePeriod cpus mems idle"},
    {"pids", "limit"},
    {"block-io",
     "weight leafWeight weightDevice:weight throttleReadBpsDevice:throttle "
     "throttleWriteBpsDevice:throttle throttleReadIOPSDevice:throttle "
     "throttleWriteIOPSDevice:throttle"},
    {"weight", "major minor weight leafWeight"},
    {"throttle", "major minor rate"},
    {"hugepages", "pageSize limit"},
    {"network", "classID priorities:priority"},
    {"priority", "name priority"},
});

void walk_keys(const json::Value& value, std::string_view kind, const std::string& path,
               Problems& problems) {
  if (value.kind() == json::Kind::kArray) {
    for (size_t index = 0; index < value.items().size(); ++index) {
      walk_keys(value.items()[index], kind, fmt::format("{}[{}]", path, index), problems);
    }
    return;
  }
  const auto* known = std::find_if(kObjectKinds.begin(), kObjectKinds.end(),
                                   [&](const ObjectKind& one) { return one.name == kind; });
  const auto entries = sys::split(known == kObjectKinds.end() ? "" : known->keys, ' ');
  for (size_t index = 0; index < value.keys().size() && !problems.full(); ++index) {
    const std::string& key = value.keys()[index];
    const json::Value& member = value.items()[index];
    const auto member_path = [&] { return path.empty() ? key : fmt::format("{}.{}", path, key); };
    const auto entry = std::find_if(entries.begin(), entries.end(), [&](std::string_view one) {
      return one.substr(0, one.find(':')) == key;
    });
    if (entry == entries.end() && !member.is_null()) {
      problems.add(
          {code::kConfigUnjudged,
           fmt::format("no rule for planned runs covers the key {}", sys::quoted(member_path())),
           "leave out the setting that makes the engine write it"});
    } else if (entry != entries.end() && *entry != key) {
      walk_keys(member, entry->substr(key.size() + 1), member_path(), problems);
    }
  }
}

}  // namespace

void require_judged_keys(const json::Value& config, Problems& problems) {
  walk_keys(config, "config", "", problems);
}

void require_judged_process_keys(const json::Value& process, Problems& problems) {
  walk_keys(process, "process", "process", problems);
}

}  // namespace runwax::plan
