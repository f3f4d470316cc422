#include <sys/sysmacros.h>

#include <algorithm>

#include "runwax/plan/config_rules.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::plan {
namespace {

constexpr int64_t kTerminalMajor = 136;
constexpr int64_t kTunMajor = 10;
constexpr int64_t kTunMinor = 200;

std::optional<spec::Device> host_device(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 ||
      (!S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode))) {
    return std::nullopt;
  }
  return spec::Device{.path = path,
                      .type = S_ISCHR(status.st_mode) ? 'c' : 'b',
                      .major = major(status.st_rdev),
                      .minor = minor(status.st_rdev),
                      .mode = status.st_mode & ACCESSPERMS};
}

void turn_binds_into_devices(spec::Config& config) {
  std::erase_if(config.mounts, [&](const spec::Mount& mount) {
    auto device = mount.is_bind() && sys::path_within(mount.destination, "/dev")
                      ? host_device(mount.source)
                      : std::nullopt;
    if (device) {
      device->path = mount.destination;
      config.devices.push_back(*device);
    }
    return device.has_value();
  });
}

bool is_standard_device(const spec::Device& device) {
  return std::ranges::any_of(spec::kStandardDevices, [&](const auto& standard) {
    return device.type == 'c' && device.path == standard.path && device.major == standard.major &&
           device.minor == standard.minor;
  });
}

// The numbers must match too, or `--device /dev/sda:/dev/fuse` would pass as /dev/fuse.
void require_allowed_device(const spec::Device& device, const policy::Allowances& allow) {
  if (!sys::contains(allow.devices, device.path)) {
    throw Refusal(code::kDeviceDenied,
                  fmt::format("the container asks for the device {}", sys::quoted(device.path)),
                  fmt::format("leave out --device, or add {} to the template's \"allow\"",
                              sys::quoted("device:" + device.path)),
                  "the container asks for a device that the template does not allow");
  }
  const auto real = host_device(device.path);
  if (!real || real->type != device.type || real->major != device.major ||
      real->minor != device.minor) {
    throw Refusal(
        code::kDeviceDenied,
        fmt::format("the device at {} is not the host's of that name", sys::quoted(device.path)),
        "pass an allowed device under its own name");
  }
}

bool rule_is_for(const spec::DeviceRule& rule, char type, int64_t major, int64_t minor) {
  return rule.type == type && rule.major == major && rule.minor == minor;
}

// Engines write these for every container. They are left to the runtime's own defaults.
bool is_customary_rule(const spec::DeviceRule& rule) {
  return !rule.allow || rule.access == "m" || (rule.type == 'c' && rule.major == kTerminalMajor) ||
         rule_is_for(rule, 'c', kTunMajor, kTunMinor) ||
         std::ranges::any_of(spec::kStandardDevices, [&](const auto& standard) {
           return rule_is_for(rule, 'c', standard.major, standard.minor);
         });
}

void judge_device_rules(spec::Config& config) {
  std::vector<spec::DeviceRule> judged{{.allow = false}};
  for (const spec::DeviceRule& rule : config.resources.devices) {
    if (std::any_of(config.devices.begin(), config.devices.end(), [&](const auto& device) {
          return rule_is_for(rule, device.type, device.major, device.minor);
        })) {
      judged.push_back(rule);
    } else if (!is_customary_rule(rule)) {
      throw Refusal(code::kDeviceDenied,
                    "linux.resources.devices opens a device that the container was not given",
                    "leave out --device-cgroup-rule");
    }
  }
  // A rootless caller can set no rule, and reaches no device that its user could not.
  if (!config.resources.devices.empty() || sys::is_host_root()) {
    config.resources.devices = judged;
  }
}

}  // namespace

void judge_devices(AcceptedPlan& plan, Problems& problems) {
  turn_binds_into_devices(plan.config);
  std::erase_if(plan.config.devices, is_standard_device);
  for (const spec::Device& device : plan.config.devices) {
    problems.attempt([&] { require_allowed_device(device, plan.allow); });
  }
  problems.attempt([&] { judge_device_rules(plan.config); });
}

}  // namespace runwax::plan
