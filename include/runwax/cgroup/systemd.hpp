#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "runwax/cgroup/devices.hpp"
#include "runwax/cgroup/settings.hpp"
#include "runwax/json/value.hpp"

// Cgroups that systemd manages: units and their properties. It runs in the runtime, which leaves
// D-Bus to `runwax-systemd`.
namespace runwax::cgroup {

struct Property {
  std::string name;
  std::string signature;  // D-Bus's
  json::Value value;
  bool optional = false;  // an older systemd does not know it
};

using Properties = std::vector<Property>;

// systemd rewrites control files whenever it reloads, so it must know what they hold.
Properties limit_properties(const std::vector<Setting>& settings);
Properties v1_device_properties(const DevicePolicy& policy);
// From org.systemd.property.NAME, whose values are in GVariant's text format.
Properties annotated_properties(const spec::StringPairs& annotations);

// A transient scope. The calls go through the runwax-systemd helper.
struct Unit {
  std::string name;
  std::string slice;
  bool user = false;  // of the user's manager, not the system's

  // From "slice:prefix:name".
  static Unit from_path(std::string_view cgroups_path, const std::string& container_id, bool user);
  // Beneath the manager's cgroup.
  [[nodiscard]] std::string relative_path() const;

  [[nodiscard]] std::string manager_path() const;
  void start(pid_t pid, const Properties& properties) const;
  void set(const Properties& properties) const;
  void stop() const;
  void reset_failed() const;
};

}  // namespace runwax::cgroup
