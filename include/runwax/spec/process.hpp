#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/json/document.hpp"

// `process`, in a config or as `exec --process` gives it. Names are resolved to kernel constants.
// For `runwax` and `runwax-plan`.
namespace runwax::spec {

// Bit N stands for capability N.
using CapabilitySet = uint64_t;

struct Capabilities {
  CapabilitySet bounding = 0;
  CapabilitySet effective = 0;
  CapabilitySet permitted = 0;
  CapabilitySet inheritable = 0;
  CapabilitySet ambient = 0;
};

struct User {
  uid_t uid = 0;
  gid_t gid = 0;
  std::optional<mode_t> umask;
  std::vector<gid_t> additional_gids;
};

struct Rlimit {
  std::string name;
  int resource = 0;
  uint64_t soft = 0;
  uint64_t hard = 0;
};

struct Scheduler {
  uint32_t policy = 0;
  uint64_t flags = 0;
  int32_t nice = 0;
  int32_t priority = 0;
  uint64_t runtime = 0;
  uint64_t deadline = 0;
  uint64_t period = 0;
};

struct IoPriority {
  int io_class = 0;
  int priority = 0;
};

struct ConsoleSize {
  uint16_t height = 0;
  uint16_t width = 0;
};

// A bit mask of CPUs or memory nodes, as the kernel takes it. Empty if not set.
using NumberMask = std::vector<unsigned long>;

struct Process {
  bool terminal = false;
  std::optional<ConsoleSize> console_size;
  User user;
  std::vector<std::string> args;
  std::vector<std::string> env;
  std::string cwd;
  std::optional<Capabilities> capabilities;
  std::vector<Rlimit> rlimits;
  bool no_new_privileges = false;
  std::string apparmor_profile;
  std::string selinux_label;
  std::optional<int> oom_score_adj;
  std::optional<Scheduler> scheduler;
  std::optional<IoPriority> io_priority;
  NumberMask initial_affinity;
  NumberMask final_affinity;
};

Process parse_process(const json::Node& process);

// Names are of the form CAP_CHOWN.
std::optional<int> capability_number(std::string_view name);
std::vector<std::string> capability_names(CapabilitySet set);
// Those that this build can name.
CapabilitySet known_capabilities();

// The value of the last NAME=value entry.
std::optional<std::string_view> find_variable(std::span<const std::string> env,
                                              std::string_view name);

}  // namespace runwax::spec
