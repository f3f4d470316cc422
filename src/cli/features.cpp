
#include "runwax/build_info.hpp"
#include "runwax/cli/runtime_verbs.hpp"
#include "runwax/seccomp/filter.hpp"
#include "runwax/spec/config.hpp"

namespace runwax::cli {
namespace {

json::Value linux_features(const seccomp::Support& filters) {
  const json::Value enabled = json::object({{"enabled", true}});
  json::Value namespaces = json::array();
  for (const spec::NamespaceKind& kind : spec::namespace_kinds()) {
    namespaces.push(kind.name);
  }
  return json::object({
      {"namespaces", namespaces},
      {"capabilities", json::array(spec::capability_names(spec::known_capabilities()))},
      {"cgroup",
       json::object(
           {{"v1", true}, {"v2", true}, {"systemd", true}, {"systemdUser", true}, {"rdma", true}})},
      {"seccomp", json::object({{"enabled", true},
                                {"actions", json::array(spec::seccomp_actions())},
                                {"operators", json::array(spec::seccomp_operators())},
                                {"archs", json::array(filters.architectures)},
                                {"knownFlags", json::array(spec::seccomp_flags())},
                                {"supportedFlags", json::array(filters.supported_flags)}})},
      {"apparmor", enabled},
      {"selinux", enabled},
      {"intelRdt", json::object({{"enabled", true}, {"schemata", true}, {"monitoring", true}})},
      {"memoryPolicy", json::object({{"modes", json::array(spec::memory_policy_modes())},
                                     {"flags", json::array(spec::memory_policy_flags())}})},
      {"mountExtensions", json::object({{"idmap", enabled}})},
      {"netDevices", enabled},
  });
}

}  // namespace

// What this build can do, whatever this host allows, as the spec defines it.
int features_verb(const Globals& /*globals*/, Arguments& arguments) {
  arguments.parse();
  const seccomp::Support filters = seccomp::support();
  print(json::pretty(json::object({
      {"ociVersionMin", spec::kOldestOciVersion},
      {"ociVersionMax", spec::kOciVersion},
      {"hooks", json::array(spec::kHookStageNames)},
      {"mountOptions", json::array(spec::known_mount_options())},
      {"linux", linux_features(filters)},
      {"annotations",
       json::object({{"io.github.seccomp.libseccomp.version", filters.library_version},
                     {"io.runwax.version", kVersion},
                     {"io.runwax.commit", kCommit},
                     {"org.opencontainers.runc.checkpoint.enabled", "true"}})},
      {"potentiallyUnsafeConfigAnnotations",
       json::array({"io.runwax.", "org.systemd.property.", "org.criu.config", "run.oci."})},
  })));
  return 0;
}

}  // namespace runwax::cli
