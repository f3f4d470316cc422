#include <algorithm>

#include "runwax/cgroup/settings.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cgroup {
namespace {

int64_t as_limit(uint64_t ceiling) {
  return static_cast<int64_t>(std::clamp<uint64_t>(ceiling, 1, INT64_MAX));
}

void refuse_detours(const Ceilings& ceilings, const spec::Resources& resources) {
  if (ceilings.memory && resources.memory.disable_oom_killer == true) {
    sys::fail("linux.resources.memory.disableOOMKiller: the plan's memory limit needs the killer");
  }
  for (const auto& [file, value] : resources.unified) {
    const bool moves_processes = file.starts_with("cgroup.") && !file.starts_with("cgroup.max.");
    // The kubelet turns swap off this way for every container.
    const bool allows_swap = file == "memory.swap.max" && sys::trim(value) != "0";
    if ((ceilings.memory && (file == "memory.max" || allows_swap)) ||
        (ceilings.pids && file == "pids.max") || (ceilings.any() && moves_processes)) {
      sys::fail(
          "linux.resources.unified.{}: could lift the plan's limits; lower them with "
          "memory.limit, memory.swap or pids.limit",
          file);
    }
  }
}

void refuse_above(std::optional<uint64_t> ceiling, std::optional<int64_t> asked,
                  std::string_view key) {
  if (ceiling && asked && (*asked < 0 || *asked > as_limit(*ceiling))) {
    sys::fail("linux.resources.{}: cannot raise a planned limit; give at most {}", key, *ceiling);
  }
}

}  // namespace

Ceilings Ceilings::from_json(const json::Node& stored) {
  return {stored["memory"].optional_number<uint64_t>(), stored["pids"].optional_number<uint64_t>()};
}

json::Value Ceilings::to_json() const {
  return json::object({{"memory", memory}, {"pids", pids}});
}

spec::Resources Ceilings::lower(spec::Resources resources) const {
  refuse_detours(*this, resources);
  if (memory) {
    const int64_t ceiling = as_limit(*memory);
    for (auto* limit : {&resources.memory.limit, &resources.memory.swap}) {
      *limit = *limit > 0 ? std::min(limit->value_or(0), ceiling) : ceiling;
    }
    // The plan's limit ends the whole run anyway. Were the kernel to empty the cgroup, systemd
    // could remove it before anyone had read why.
    std::erase_if(resources.unified,
                  [](const auto& entry) { return entry.first == "memory.oom.group"; });
  }
  if (pids) {
    const int64_t asked = resources.pids_limit.value_or(-1);
    resources.pids_limit = asked < 0 ? as_limit(*pids) : std::min(asked, as_limit(*pids));
  }
  return resources;
}

void Ceilings::refuse_lifting(const spec::Resources& resources) const {
  refuse_detours(*this, resources);
  refuse_above(memory, resources.memory.limit, "memory.limit");
  refuse_above(memory, resources.memory.swap, "memory.swap");
  refuse_above(pids, resources.pids_limit, "pids.limit");
}

}  // namespace runwax::cgroup
