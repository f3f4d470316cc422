#pragma once

#include <linux/bpf.h>

#include <string>
#include <vector>

#include "runwax/spec/resources.hpp"

// The config's device rules, as v1's lists or as an eBPF filter. For `create`.
namespace runwax::cgroup {

// For each of reading, writing and mknod, the last rule that matches decides.
struct DevicePolicy {
  bool allow_by_default = false;
  std::vector<spec::DeviceRule> rules;  // of type b or c

  // The config's rules, then those for the devices that every container has.
  static DevicePolicy from_rules(const std::vector<spec::DeviceRule>& given);
  // The same policy as v1 holds it: exceptions to the default. Fails if it has no such form.
  [[nodiscard]] std::vector<spec::DeviceRule> exceptions() const;
  [[nodiscard]] std::vector<bpf_insn> program() const;
};

// As v1 writes it: "c 1:3 rwm".
std::string describe(const spec::DeviceRule& rule);
void write_device_rules(const DevicePolicy& policy, const std::string& directory);
// `replace` takes away the filters that an earlier user of the cgroup left.
void attach_device_filter(const DevicePolicy& policy, int cgroup, bool replace);

}  // namespace runwax::cgroup
