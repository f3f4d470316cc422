#include "runwax/spec/extensions.hpp"

#include <algorithm>

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::spec {
namespace {

constexpr auto kLabelOptions =
    std::to_array<std::string_view>({"context", "fscontext", "defcontext", "rootcontext"});

struct Unsupported {
  std::string_view prefix;
  std::string_view reason;
};

constexpr std::string_view kOnlyLinuxPrograms =
    "runwax runs only Linux programs, with no virtual machine and no WebAssembly; use crun";
constexpr std::string_view kNoChildCgroup =
    "runwax puts the workload in the container's own cgroup; let the workload make its children";

// An image can set annotations under podman 4.3, and so can a pod's author. So none may name a file
// or a socket of the host, or replace the seccomp filter. The first that matches decides.
constexpr auto kUnsupported = std::to_array<Unsupported>({
    {"run.oci.handler", kOnlyLinuxPrograms},
    {"module.wasm.image/variant", kOnlyLinuxPrograms},
    {"krun.", kOnlyLinuxPrograms},
    {"run.oci.hooks.",
     "no annotation may name a file of the host; let the hook redirect its output, which the "
     "error of a failed hook has anyway"},
    {"run.oci.pidfd_receiver", "no annotation may name a socket of the host; use --pidfd-socket"},
    {"run.oci.seccomp.", "use linux.seccomp.listenerPath, with an agent that listens there"},
    {"run.oci.seccomp_bpf_data", "no annotation may replace the filter; use linux.seccomp"},
    {"run.oci.systemd.force_cgroup_v1", "bind-mount the host's v1 hierarchy there instead"},
    {"run.oci.systemd.subgroup", kNoChildCgroup},
    {"run.oci.delegate-cgroup", kNoChildCgroup},
    {"run.oci.timens_offset", "use linux.timeOffsets"},
    {kLabelOptionKey, "it must be context, fscontext, defcontext or rootcontext"},
    {"run.oci.", "runwax does not know it; correct or remove it"},
});

std::optional<std::string_view> value_of(const Config& config, std::string_view key) {
  const auto found = std::ranges::find(config.annotations, key, &StringPairs::value_type::first);
  return found == config.annotations.end() ? std::nullopt
                                           : std::optional<std::string_view>(found->second);
}

bool starts_web_assembly(const Config& config) {
  return config.process && !config.process->args.empty() &&
         (config.process->args[0].ends_with(".wasm") || config.process->args[0].ends_with(".wat"));
}

bool is_honoured(const Config& config, std::string_view key, std::string_view value) {
  if (key == kLabelOptionKey) {
    return sys::contains(kLabelOptions, value);
  }
  // These two then ask for no child cgroup. CRI-O can be set up to say so for every container.
  if (key == "run.oci.systemd.subgroup" || key == "run.oci.delegate-cgroup") {
    return value.empty();
  }
  // A pod says this to have its other containers run as usual.
  if (key == "module.wasm.image/variant") {
    return value == "compat-smart" && !starts_web_assembly(config);
  }
  return key == kKeepGroupsKey || key == kKnownCallsKey;
}

}  // namespace

std::optional<std::string_view> why_unsupported(const Config& config, std::string_view key,
                                                std::string_view value) {
  for (const auto& [prefix, reason] : kUnsupported) {
    if (key.starts_with(prefix)) {
      return is_honoured(config, key, value) ? std::nullopt : std::optional(reason);
    }
  }
  return std::nullopt;
}

void require_supported_annotations(const Config& config) {
  for (const auto& [key, value] : config.annotations) {
    if (const auto reason = why_unsupported(config, key, value)) {
      sys::fail("annotations: {} is not supported: {}", sys::quoted(key), *reason);
    }
  }
}

bool is_switched_on(const Config& config, std::string_view key) {
  return value_of(config, key).value_or("0") != "0";
}

std::string_view label_option(const Config& config) {
  return value_of(config, kLabelOptionKey).value_or(kLabelOptions.front());
}

bool steers_systemd(std::string_view key) {
  constexpr std::string_view kPrefix = "org.systemd.property.";
  constexpr auto kOfEngines =
      std::to_array<std::string_view>({"After", "CollectMode", "DefaultDependencies", "KillSignal",
                                       "TimeoutStopSec", "TimeoutStopUSec"});
  return key.starts_with(kPrefix) && !sys::contains(kOfEngines, key.substr(kPrefix.size()));
}

}  // namespace runwax::spec
