#include "runwax/runtime/lowest_limits.hpp"

#include "runwax/sys/file.hpp"

namespace runwax::runtime {
namespace {

constexpr const char* kLowestLimitsFile = "lowest-limits.json";

void lower_to(std::optional<uint64_t>& limit, const json::Node& earlier) {
  if (const auto value = earlier.optional_number<uint64_t>(); value && (!limit || value < limit)) {
    limit = value;
  }
}

}  // namespace

cgroup::Limits lowest_limits(const state::Entry& entry, const cgroup::Cgroup& cgroup) {
  // The cgroup first: what an update replaces meanwhile is in the file by then.
  cgroup::Limits limits = cgroup.limits();
  if (auto text = sys::try_read_file(entry.fd(), kLowestLimitsFile)) {
    const json::Document earlier(kLowestLimitsFile, std::move(*text));
    lower_to(limits.memory, earlier.root()["memory"]);
    lower_to(limits.pids, earlier.root()["pids"]);
  }
  return limits;
}

void remember_limits(const state::Entry& entry, const cgroup::Cgroup& cgroup) {
  const cgroup::Limits lowest = lowest_limits(entry, cgroup);
  const json::Value stored = json::object({{"memory", lowest.memory}, {"pids", lowest.pids}});
  sys::replace_file(entry.fd(), kLowestLimitsFile, json::dump(stored), 0600);
}

}  // namespace runwax::runtime
