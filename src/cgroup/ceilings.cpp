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

void hold_beneath(std::optional<uint64_t> ceiling, std::optional<int64_t>& limit, bool is_unasked,
                  std::string_view key) {
  if (!ceiling || !limit || (*limit >= 0 && *limit <= as_limit(*ceiling))) {
    return;
  }
  if (!is_unasked) {
    sys::fail(
        "linux.resources.{}: cannot raise a planned limit; give at most {}{}. Until you do, an "
        "engine may send the refused value again with each update",
        key, *ceiling, key == "pids.limit" ? ", of which the guard takes one" : "");
  }
  limit = as_limit(*ceiling);
}

// The plan's limit ends the whole run anyway. Were the kernel to empty the cgroup, systemd could
// remove it before anyone had read why.
void drop_group_kill(spec::Resources& resources) {
  std::erase_if(resources.unified,
                [](const auto& entry) { return entry.first == "memory.oom.group"; });
}

}  // namespace

Ceilings Ceilings::from_json(const json::Node& stored) {
  const json::Node config = stored["asked"];
  return {stored["memory"].optional_number<uint64_t>(),
          stored["pids"].optional_number<uint64_t>(),
          {config["memory"].optional_number<int64_t>(), config["swap"].optional_number<int64_t>(),
           config["pids"].optional_number<int64_t>()}};
}

json::Value Ceilings::to_json() const {
  json::Value stored = json::object({{"memory", memory}, {"pids", pids}});
  if (any()) {
    stored.add(
        "asked",
        json::object({{"memory", asked.memory}, {"swap", asked.swap}, {"pids", asked.pids}}));
  }
  return stored;
}

spec::Resources Ceilings::lower(spec::Resources resources) const {
  refuse_detours(*this, resources);
  if (memory) {
    const int64_t ceiling = as_limit(*memory);
    for (auto* limit : {&resources.memory.limit, &resources.memory.swap}) {
      *limit = *limit > 0 ? std::min(limit->value_or(0), ceiling) : ceiling;
    }
    drop_group_kill(resources);
  }
  if (pids) {
    const int64_t limit = resources.pids_limit.value_or(-1);
    resources.pids_limit = limit < 0 ? as_limit(*pids) : std::min(limit, as_limit(*pids));
  }
  return resources;
}

void Ceilings::remember(const spec::Resources& of_config) {
  asked = {of_config.memory.limit, of_config.memory.swap, of_config.pids_limit};
}

spec::Resources Ceilings::admit(spec::Resources resources) const {
  refuse_detours(*this, resources);
  auto& limit = resources.memory.limit;
  auto& swap = resources.memory.swap;
  // For --memory alone, podman allows as much swap again. The kubelet allows none.
  const bool follows_limit = limit > 0 && (swap == limit || swap.value_or(0) / 2 == limit);
  hold_beneath(memory, limit, limit == asked.memory, "memory.limit");
  hold_beneath(memory, swap, swap == asked.swap || follows_limit, "memory.swap");
  hold_beneath(pids, resources.pids_limit, resources.pids_limit == asked.pids, "pids.limit");
  if (memory) {
    drop_group_kill(resources);
  }
  return resources;
}

}  // namespace runwax::cgroup
