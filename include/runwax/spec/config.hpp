#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/json/document.hpp"
#include "runwax/spec/mount.hpp"
#include "runwax/spec/process.hpp"
#include "runwax/spec/resources.hpp"
#include "runwax/spec/seccomp.hpp"

// config.json as a validated model. Unknown keys are ignored, as the OCI spec orders. For `runwax`
// and `runwax-plan`.
namespace runwax::spec {

inline constexpr std::string_view kOldestOciVersion = "1.0.0";
inline constexpr std::string_view kOciVersion = "1.3.0";

struct NamespaceKind {
  std::string_view name;  // in the config
  std::string_view file;  // in /proc/PID/ns
  int flag;               // CLONE_NEW*
};

std::span<const NamespaceKind> namespace_kinds();

struct Namespace {
  NamespaceKind kind;
  std::string path;  // empty: a new one
};

struct Device {
  std::string path;
  char type = 'c';  // b, c or p
  uint32_t major = 0;
  uint32_t minor = 0;
  mode_t mode = 0666;
  uid_t uid = 0;
  gid_t gid = 0;
};

struct Hook {
  std::string path;
  std::vector<std::string> args;
  std::optional<std::vector<std::string>> env;
  std::optional<std::chrono::seconds> timeout;
  std::string key;  // such as "hooks.prestart[0]", for messages
};

enum class HookStage {
  kPrestart,
  kCreateRuntime,
  kCreateContainer,
  kStartContainer,
  kPoststart,
  kPoststop
};

inline constexpr std::array<std::string_view, 6> kHookStageNames{
    "prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop"};

struct Hooks {
  std::array<std::vector<Hook>, kHookStageNames.size()> stages;

  const std::vector<Hook>& operator[](HookStage stage) const {
    return stages.at(static_cast<size_t>(stage));
  }
};

struct TimeOffset {
  std::string clock;
  int64_t seconds = 0;
  uint32_t nanoseconds = 0;
};

// A character device that every container may have.
struct StandardDevice {
  const char* path;
  uint32_t major;
  uint32_t minor;
  bool is_node = true;  // otherwise a terminal or a link stands there
};

inline constexpr auto kStandardDevices = std::to_array<StandardDevice>({
    {"/dev/null", 1, 3},
    {"/dev/zero", 1, 5},
    {"/dev/full", 1, 7},
    {"/dev/random", 1, 8},
    {"/dev/urandom", 1, 9},
    {"/dev/tty", 5, 0},
    {"/dev/console", 5, 1, false},
    {"/dev/ptmx", 5, 2, false},
});

struct NetDevice {
  std::string host_name;
  std::string name;
};

struct MemoryPolicy {
  int mode = 0;  // MPOL_*, with its flags
  NumberMask nodes;
};

struct Config {
  std::string oci_version;
  std::string bundle;  // absolute
  std::string rootfs;  // absolute
  bool read_only_root = false;
  std::optional<Process> process;
  std::string hostname;
  std::string domainname;
  std::vector<Mount> mounts;
  Hooks hooks;
  StringPairs annotations;

  std::vector<Namespace> namespaces;
  IdMappings id_mappings;
  std::vector<TimeOffset> time_offsets;
  std::vector<Device> devices;
  std::vector<NetDevice> net_devices;
  std::string cgroups_path;
  Resources resources;
  std::optional<IntelRdt> intel_rdt;
  StringPairs sysctls;  // by path beneath /proc/sys
  std::optional<Seccomp> seccomp;
  unsigned long root_propagation = 0;  // MS_*; 0 if not set
  std::vector<std::string> masked_paths;
  std::vector<std::string> read_only_paths;
  std::string mount_label;
  std::optional<unsigned long> personality;
  std::optional<MemoryPolicy> memory_policy;

  // Each takes a CLONE_NEW* flag.
  [[nodiscard]] const Namespace* find_namespace(int flag) const;
  [[nodiscard]] bool has_namespace(int flag) const { return find_namespace(flag) != nullptr; }
  [[nodiscard]] bool makes_namespace(int flag) const;
};

json::Document read_config(const std::string& bundle);
// `bundle` is absolute. Fails with the key's path and the cause.
Config parse_config(const json::Document& document, const std::string& bundle);
Hooks parse_hooks(const json::Node& hooks);
StringPairs parse_string_map(const json::Node& map);

// The names that `linux.memoryPolicy` accepts.
std::vector<std::string> memory_policy_modes();
std::vector<std::string> memory_policy_flags();

}  // namespace runwax::spec
