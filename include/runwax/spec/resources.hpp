#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runwax/json/document.hpp"

// `linux.resources` and `linux.intelRdt`. An empty optional or string is a key that is not set. For
// `runwax` and `runwax-plan`.
namespace runwax::spec {

using StringPairs = std::vector<std::pair<std::string, std::string>>;

struct DeviceRule {
  bool allow = false;
  char type = 'a';               // a, b or c
  std::optional<int64_t> major;  // nothing: any
  std::optional<int64_t> minor;
  std::string access = "rwm";
};

struct Memory {
  std::optional<int64_t> limit;
  std::optional<int64_t> reservation;
  std::optional<int64_t> swap;
  std::optional<int64_t> kernel;
  std::optional<int64_t> kernel_tcp;
  std::optional<uint64_t> swappiness;
  std::optional<bool> disable_oom_killer;
  std::optional<bool> use_hierarchy;
  bool check_before_update = false;
};

struct Cpu {
  std::optional<uint64_t> shares;
  std::optional<int64_t> quota;
  std::optional<uint64_t> burst;
  std::optional<uint64_t> period;
  std::optional<int64_t> realtime_runtime;
  std::optional<uint64_t> realtime_period;
  std::optional<int64_t> idle;
  std::string cpus;
  std::string mems;
};

struct WeightDevice {
  int64_t major = 0;
  int64_t minor = 0;
  std::optional<uint16_t> weight;
  std::optional<uint16_t> leaf_weight;
};

struct ThrottleDevice {
  int64_t major = 0;
  int64_t minor = 0;
  uint64_t rate = 0;
};

struct BlockIo {
  std::optional<uint16_t> weight;
  std::optional<uint16_t> leaf_weight;
  std::vector<WeightDevice> weight_devices;
  std::vector<ThrottleDevice> read_bps;
  std::vector<ThrottleDevice> write_bps;
  std::vector<ThrottleDevice> read_iops;
  std::vector<ThrottleDevice> write_iops;
};

struct HugepageLimit {
  std::string page_size;
  uint64_t limit = 0;
};

struct NetworkPriority {
  std::string interface;
  uint32_t priority = 0;
};

struct RdmaLimit {
  std::string device;
  std::optional<uint32_t> hca_handles;
  std::optional<uint32_t> hca_objects;
};

struct Resources {
  std::vector<DeviceRule> devices;
  Memory memory;
  Cpu cpu;
  std::optional<int64_t> pids_limit;  // never 0
  BlockIo block_io;
  std::vector<HugepageLimit> hugepages;
  std::optional<uint32_t> network_class;
  std::vector<NetworkPriority> network_priorities;
  std::vector<RdmaLimit> rdma;
  StringPairs unified;
};

struct IntelRdt {
  std::string clos_id;
  std::vector<std::string> schemata;
  std::string l3_cache_schema;
  std::string mem_bw_schema;
  bool enable_monitoring = false;
};

// An absent node gives no limits, and no RDT.
Resources parse_resources(const json::Node& resources);
std::optional<IntelRdt> parse_intel_rdt(const json::Node& rdt);

}  // namespace runwax::spec
