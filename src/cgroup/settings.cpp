#include "runwax/cgroup/settings.hpp"

#include <sys/sysinfo.h>

#include <array>
#include <cmath>

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cgroup {
namespace {

using Settings = std::vector<Setting>;

constexpr uint64_t kFewestShares = 2;
constexpr uint64_t kMostShares = 262'144;

[[noreturn]] void refuse_setting(std::string_view key, std::string_view problem) {
  sys::fail("linux.resources.{}: {}", key, problem);
}

void refuse_on_v2(bool asked, std::string_view key) {
  if (asked) {
    refuse_setting(key, "cgroup v2 has no such setting; remove it");
  }
}

std::string number_or_max(int64_t limit) {
  return limit < 0 ? "max" : std::to_string(limit);
}

template <typename Number>
void add_given(Settings& settings, const char* key, const char* file, std::optional<Number> value) {
  if (value) {
    settings.push_back({key, file, std::to_string(*value)});
  }
}

// A host without the controller already has no limit.
template <typename Number>
void add_set(Settings& settings, const char* key, const char* file, std::optional<Number> value) {
  if (is_set(value)) {
    settings.push_back({key, file, std::to_string(*value), std::cmp_less(*value, 0)});
  }
}

// Lifting the memory limit lifts that on swap too, unless it is given.
std::optional<int64_t> memory_and_swap(const spec::Memory& memory) {
  return memory.limit == -1 && !is_set(memory.swap) ? -1 : memory.swap;
}

void add_v1_memory(Settings& settings, const spec::Memory& memory) {
  add_set(settings, "memory.limit", "memory.limit_in_bytes", memory.limit);
  if (const int64_t total = memory_and_swap(memory).value_or(0); total != 0) {
    settings.push_back({"memory.swap", "memory.memsw.limit_in_bytes", std::to_string(total),
                        total < 0 || (memory.limit > 0 && !host_has_swap())});
  }
  add_set(settings, "memory.reservation", "memory.soft_limit_in_bytes", memory.reservation);
  add_set(settings, "memory.kernelTCP", "memory.kmem.tcp.limit_in_bytes", memory.kernel_tcp);
  add_given(settings, "memory.swappiness", "memory.swappiness", memory.swappiness);
  if (memory.disable_oom_killer) {
    const bool disable = *memory.disable_oom_killer;
    settings.push_back(
        {"memory.disableOOMKiller", "memory.oom_control", disable ? "1" : "0", !disable});
  }
}

void add_v2_memory(Settings& settings, const spec::Memory& memory) {
  refuse_on_v2(memory.kernel_tcp > 0, "memory.kernelTCP");
  refuse_on_v2(memory.swappiness.has_value(), "memory.swappiness");
  refuse_on_v2(memory.disable_oom_killer == true, "memory.disableOOMKiller");
  const int64_t limit = memory.limit.value_or(0);
  if (const int64_t total = memory_and_swap(memory).value_or(0); total != 0) {
    if (total > 0 && limit == 0) {
      refuse_setting("memory.swap", "counts memory too, so it needs memory.limit");
    }
    const int64_t swap = total < 0 || limit < 0 ? total : total - limit;
    settings.push_back(
        {"memory.swap", "memory.swap.max", number_or_max(swap), swap < 0 || !host_has_swap()});
  }
  if (limit != 0) {
    settings.push_back({"memory.limit", "memory.max", number_or_max(limit), limit < 0});
  }
  if (const int64_t low = memory.reservation.value_or(0); low != 0) {
    settings.push_back({"memory.reservation", "memory.low", number_or_max(low)});
  }
}

void add_v1_cpu(Settings& settings, const spec::Cpu& cpu) {
  if (is_set(cpu.shares) && (cpu.shares < kFewestShares || cpu.shares > kMostShares)) {
    refuse_setting("cpu.shares", fmt::format("must be from {} to {}", kFewestShares, kMostShares));
  }
  add_set(settings, "cpu.shares", "cpu.shares", cpu.shares);
  add_set(settings, "cpu.period", "cpu.cfs_period_us", cpu.period);
  add_set(settings, "cpu.quota", "cpu.cfs_quota_us", cpu.quota);
  add_set(settings, "cpu.realtimePeriod", "cpu.rt_period_us", cpu.realtime_period);
  add_set(settings, "cpu.realtimeRuntime", "cpu.rt_runtime_us", cpu.realtime_runtime);
}

void add_v2_cpu(Settings& settings, const spec::Cpu& cpu) {
  refuse_on_v2(is_set(cpu.realtime_period), "cpu.realtimePeriod");
  refuse_on_v2(is_set(cpu.realtime_runtime), "cpu.realtimeRuntime");
  if (const uint64_t shares = cpu.shares.value_or(0); shares != 0) {
    settings.push_back({"cpu.shares", "cpu.weight", std::to_string(shares_to_weight(shares))});
  }
  if (is_set(cpu.quota) || is_set(cpu.period)) {
    const int64_t quota = cpu.quota > 0 ? cpu.quota.value_or(0) : -1;
    const uint64_t period = is_set(cpu.period) ? cpu.period.value_or(0) : 100'000;
    settings.push_back({is_set(cpu.quota) ? "cpu.quota" : "cpu.period", "cpu.max",
                        fmt::format("{} {}", number_or_max(quota), period), quota < 0});
  }
}

void add_common_cpu(Settings& settings, const spec::Cpu& cpu, const char* burst_file) {
  if (cpu.burst) {
    settings.push_back({"cpu.burst", burst_file, std::to_string(*cpu.burst), *cpu.burst == 0});
  }
  if (cpu.idle) {
    settings.push_back({"cpu.idle", "cpu.idle", std::to_string(*cpu.idle), *cpu.idle == 0});
  }
  if (!cpu.cpus.empty()) {
    settings.push_back({"cpu.cpus", "cpuset.cpus", cpu.cpus});
  }
  if (!cpu.mems.empty()) {
    settings.push_back({"cpu.mems", "cpuset.mems", cpu.mems});
  }
}

struct ThrottleKind {
  std::vector<spec::ThrottleDevice> spec::BlockIo::* devices;
  const char* key;
  const char* v1_file;
  const char* v2_word;
};

constexpr std::array<ThrottleKind, 4> kThrottleKinds{{
    {&spec::BlockIo::read_bps, "blockIO.throttleReadBpsDevice", "blkio.throttle.read_bps_device",
     "rbps"},
    {&spec::BlockIo::write_bps, "blockIO.throttleWriteBpsDevice", "blkio.throttle.write_bps_device",
     "wbps"},
    {&spec::BlockIo::read_iops, "blockIO.throttleReadIOPSDevice", "blkio.throttle.read_iops_device",
     "riops"},
    {&spec::BlockIo::write_iops, "blockIO.throttleWriteIOPSDevice",
     "blkio.throttle.write_iops_device", "wiops"},
}};

template <typename Device, typename Value>
std::string for_device(const Device& device, const Value& value) {
  return fmt::format("{}:{} {}", device.major, device.minor, value);
}

void add_v1_block_io(Settings& settings, const spec::BlockIo& io) {
  if (const unsigned weight = io.weight.value_or(0); weight != 0) {
    const std::string value = std::to_string(weight);
    settings.push_back({"blockIO.weight", "blkio.weight", value, false, "blkio.bfq.weight", value});
  }
  add_set(settings, "blockIO.leafWeight", "blkio.leaf_weight", io.leaf_weight);
  for (const spec::WeightDevice& device : io.weight_devices) {
    if (const unsigned weight = device.weight.value_or(0); weight != 0) {
      const std::string value = for_device(device, weight);
      settings.push_back({"blockIO.weightDevice", "blkio.weight_device", value, false,
                          "blkio.bfq.weight_device", value});
    }
    if (const unsigned weight = device.leaf_weight.value_or(0); weight != 0) {
      settings.push_back(
          {"blockIO.weightDevice", "blkio.leaf_weight_device", for_device(device, weight)});
    }
  }
  for (const ThrottleKind& kind : kThrottleKinds) {
    for (const spec::ThrottleDevice& device : io.*kind.devices) {
      settings.push_back({kind.key, kind.v1_file, for_device(device, device.rate)});
    }
  }
}

// From 10..1000 to 1..10000.
unsigned scale_io_weight(unsigned weight) {
  return 1 + ((std::max(weight, 10U) - 10) * 9999 / 990);
}

void add_v2_block_io(Settings& settings, const spec::BlockIo& io) {
  refuse_on_v2(is_set(io.leaf_weight), "blockIO.leafWeight");
  if (const unsigned weight = io.weight.value_or(0); weight != 0) {
    settings.push_back({"blockIO.weight", "io.bfq.weight", std::to_string(weight), false,
                        "io.weight", std::to_string(scale_io_weight(weight))});
  }
  for (const spec::WeightDevice& device : io.weight_devices) {
    refuse_on_v2(is_set(device.leaf_weight), "blockIO.weightDevice.leafWeight");
    if (const unsigned weight = device.weight.value_or(0); weight != 0) {
      settings.push_back({"blockIO.weightDevice", "io.bfq.weight", for_device(device, weight),
                          false, "io.weight", for_device(device, scale_io_weight(weight))});
    }
  }
  for (const ThrottleKind& kind : kThrottleKinds) {
    for (const spec::ThrottleDevice& device : io.*kind.devices) {
      const std::string rate = device.rate == 0 ? "max" : std::to_string(device.rate);
      settings.push_back(
          {kind.key, "io.max", for_device(device, fmt::format("{}={}", kind.v2_word, rate))});
    }
  }
}

// Limiting reservations too turns a SIGBUS at first touch into a failed mmap.
void add_hugepages(Settings& settings, const spec::Resources& resources, std::string_view suffix) {
  for (const spec::HugepageLimit& pages : resources.hugepages) {
    const std::string value = std::to_string(pages.limit);
    settings.push_back(
        {"hugepageLimits", fmt::format("hugetlb.{}.{}", pages.page_size, suffix), value});
    settings.push_back({"hugepageLimits",
                        fmt::format("hugetlb.{}.rsvd.{}", pages.page_size, suffix), value, true});
  }
}

void add_common(Settings& settings, const spec::Resources& resources) {
  const spec::Memory& memory = resources.memory;
  if (memory.kernel > 0) {
    refuse_setting("memory.kernel", "Linux no longer enforces it; memory.limit covers it");
  }
  if (memory.use_hierarchy == false) {
    refuse_setting("memory.useHierarchy", "Linux always accounts by hierarchy; remove it");
  }
  if (memory.limit > 0 && memory.swap > 0 && memory.swap < memory.limit) {
    refuse_setting("memory.swap", "counts memory too, so it cannot be less than memory.limit");
  }
  if (resources.pids_limit) {
    const int64_t limit = *resources.pids_limit;
    settings.push_back({"pids.limit", "pids.max", number_or_max(limit), limit < 0});
  }
  for (const spec::RdmaLimit& rdma : resources.rdma) {
    settings.push_back(
        {"rdma." + rdma.device, "rdma.max",
         rdma.device + (rdma.hca_handles ? fmt::format(" hca_handle={}", *rdma.hca_handles) : "") +
             (rdma.hca_objects ? fmt::format(" hca_object={}", *rdma.hca_objects) : "")});
  }
}

// The kernel takes one line in each write.
void add_unified(Settings& settings, const spec::StringPairs& unified) {
  for (const auto& [file, value] : unified) {
    const auto lines = sys::split(value, '\n');
    for (const std::string_view line : lines) {
      settings.push_back({"unified." + file, file, std::string(line)});
    }
    if (lines.empty()) {
      settings.push_back({"unified." + file, file, "\n"});
    }
  }
}

}  // namespace

std::string_view Setting::controller() const {
  return std::string_view(file).substr(0, file.find('.'));
}

bool host_has_swap() {
  struct sysinfo host{};
  return ::sysinfo(&host) < 0 || host.totalswap > 0;
}

// The curve that runc and crun use: it maps the least, the default and the most of each scale.
uint64_t shares_to_weight(uint64_t shares) {
  if (shares <= kFewestShares || shares >= kMostShares) {
    return shares <= kFewestShares ? 1 : 10'000;
  }
  const double bits = std::log2(static_cast<double>(shares));
  return static_cast<uint64_t>(std::ceil(std::pow(10, (bits - 1) * (bits + 126) / 612)));
}

std::vector<Setting> v1_settings(const spec::Resources& resources) {
  if (!resources.unified.empty()) {
    refuse_setting("unified", "invalid configuration for this host, whose controllers are on v1");
  }
  Settings settings;
  add_common(settings, resources);
  add_v1_memory(settings, resources.memory);
  add_v1_cpu(settings, resources.cpu);
  add_common_cpu(settings, resources.cpu, "cpu.cfs_burst_us");
  add_v1_block_io(settings, resources.block_io);
  add_hugepages(settings, resources, "limit_in_bytes");
  add_set(settings, "network.classID", "net_cls.classid", resources.network_class);
  for (const spec::NetworkPriority& entry : resources.network_priorities) {
    settings.push_back({"network.priorities", "net_prio.ifpriomap",
                        fmt::format("{} {}", entry.interface, entry.priority)});
  }
  return settings;
}

std::vector<Setting> v2_settings(const spec::Resources& resources) {
  refuse_on_v2(is_set(resources.network_class), "network.classID");
  refuse_on_v2(!resources.network_priorities.empty(), "network.priorities");
  Settings settings;
  add_common(settings, resources);
  add_v2_memory(settings, resources.memory);
  add_v2_cpu(settings, resources.cpu);
  add_common_cpu(settings, resources.cpu, "cpu.max.burst");
  add_v2_block_io(settings, resources.block_io);
  add_hugepages(settings, resources, "max");
  add_unified(settings, resources.unified);
  return settings;
}

}  // namespace runwax::cgroup
