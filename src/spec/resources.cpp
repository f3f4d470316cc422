#include "runwax/spec/resources.hpp"

#include "names.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::spec {
namespace {

// The kernel's verifier gives up on an eBPF filter with a few more.
constexpr size_t kMaxDeviceRules = 4000;

// -1 is "no limit".
std::optional<int64_t> parse_limit(const json::Node& node) {
  const auto limit = node.optional_number<int64_t>();
  if (limit && *limit < -1) {
    node.fail("cannot be negative, except -1 for no limit");
  }
  return limit;
}

std::optional<bool> parse_switch(const json::Node& node) {
  return node ? std::optional(node.boolean()) : std::nullopt;
}

// It becomes one word of a line for the kernel.
std::string checked_word(const json::Node& place, std::string_view word) {
  if (word.empty() || word.find_first_of(" \t\n/") != std::string_view::npos) {
    place.fail("expected a name without blanks or slashes");
  }
  return std::string(word);
}

// -1 is "any". v1 reads the largest number as that too.
std::optional<int64_t> parse_device_number(const json::Node& node) {
  const int64_t number = node.optional_number<int64_t>().value_or(-1);
  if (number < -1 || number >= UINT32_MAX) {
    node.fail("is no device number; leave it out to match any");
  }
  return number < 0 ? std::nullopt : std::optional(number);
}

DeviceRule parse_device_rule(const json::Node& node) {
  const std::string type = node["type"].string_or();
  if (!type.empty() && type != "a" && type != "b" && type != "c") {
    node["type"].fail(R"(expected "a", "b" or "c")");
  }
  const std::string given = node["access"].string_or();
  if (given.find_first_not_of("rwm") != std::string::npos) {
    node["access"].fail("expected letters out of r, w and m");
  }
  std::string access = "rwm";
  std::erase_if(access, [&](char kind) { return !given.empty() && !sys::contains(given, kind); });
  return {node["allow"].boolean_or(false), type.empty() ? 'a' : type[0],
          parse_device_number(node["major"]), parse_device_number(node["minor"]), access};
}

Memory parse_memory(const json::Node& node) {
  auto swappiness = node["swappiness"].optional_number<uint64_t>();
  // Docker's -1, for the host's value.
  if (swappiness == UINT64_MAX) {
    swappiness.reset();
  }
  if (swappiness > 100U) {
    node["swappiness"].fail("must be from 0 to 100");
  }
  return {.limit = parse_limit(node["limit"]),
          .reservation = parse_limit(node["reservation"]),
          .swap = parse_limit(node["swap"]),
          .kernel = parse_limit(node["kernel"]),
          .kernel_tcp = parse_limit(node["kernelTCP"]),
          .swappiness = swappiness,
          .disable_oom_killer = parse_switch(node["disableOOMKiller"]),
          .use_hierarchy = parse_switch(node["useHierarchy"]),
          .check_before_update = node["checkBeforeUpdate"].boolean_or(false)};
}

Cpu parse_cpu(const json::Node& node) {
  const auto quota = node["quota"].optional_number<int64_t>();
  return {.shares = node["shares"].optional_number<uint64_t>(),
          .quota = quota && *quota < 0 ? -1 : quota,
          .burst = node["burst"].optional_number<uint64_t>(),
          .period = node["period"].optional_number<uint64_t>(),
          .realtime_runtime = parse_limit(node["realtimeRuntime"]),
          .realtime_period = node["realtimePeriod"].optional_number<uint64_t>(),
          .idle = node["idle"].optional_number<int64_t>(),
          .cpus = node["cpus"].string_or(),
          .mems = node["mems"].string_or()};
}

std::vector<ThrottleDevice> parse_throttles(const json::Node& list) {
  std::vector<ThrottleDevice> devices;
  for (const json::Node& item : list.items()) {
    devices.push_back({item["major"].number<uint32_t>(), item["minor"].number<uint32_t>(),
                       item["rate"].optional_number<uint64_t>().value_or(0)});
  }
  return devices;
}

BlockIo parse_block_io(const json::Node& node) {
  BlockIo io{.weight = node["weight"].optional_number<uint16_t>(),
             .leaf_weight = node["leafWeight"].optional_number<uint16_t>(),
             .read_bps = parse_throttles(node["throttleReadBpsDevice"]),
             .write_bps = parse_throttles(node["throttleWriteBpsDevice"]),
             .read_iops = parse_throttles(node["throttleReadIOPSDevice"]),
             .write_iops = parse_throttles(node["throttleWriteIOPSDevice"])};
  for (const json::Node& item : node["weightDevice"].items()) {
    io.weight_devices.push_back({item["major"].number<uint32_t>(), item["minor"].number<uint32_t>(),
                                 item["weight"].optional_number<uint16_t>(),
                                 item["leafWeight"].optional_number<uint16_t>()});
  }
  return io;
}

HugepageLimit parse_hugepage_limit(const json::Node& node) {
  const std::string& size = node["pageSize"].string();
  const size_t digits = std::min(size.find_first_not_of("0123456789"), size.size());
  const std::string unit = size.substr(digits);
  if (digits == 0 || (unit != "KB" && unit != "MB" && unit != "GB")) {
    node["pageSize"].fail(R"(expected a size such as "64KB", "2MB" or "1GB")");
  }
  return {size, node["limit"].number<uint64_t>()};
}

StringPairs parse_unified(const json::Node& node) {
  StringPairs files;
  for (const auto& [file, value] : node.members()) {
    if (file.starts_with('.') || !sys::contains(file, '.') || sys::contains(file, '/')) {
      value.fail("expected the name of a control file, such as memory.high");
    }
    files.emplace_back(file, value.string());
  }
  return files;
}

// podman up to 5.4 writes 0 for --pids-limit=-1, and no container could run with no process.
std::optional<int64_t> parse_pids_limit(const json::Node& node) {
  const auto limit = node.optional_number<int64_t>();
  return limit == 0 ? -1 : limit;
}

}  // namespace

Resources parse_resources(const json::Node& resources) {
  Resources parsed{.memory = parse_memory(resources["memory"]),
                   .cpu = parse_cpu(resources["cpu"]),
                   .pids_limit = parse_pids_limit(resources["pids"]["limit"]),
                   .block_io = parse_block_io(resources["blockIO"]),
                   .network_class = resources["network"]["classID"].optional_number<uint32_t>(),
                   .unified = parse_unified(resources["unified"])};
  for (const json::Node& item : resources["devices"].items(kMaxDeviceRules)) {
    parsed.devices.push_back(parse_device_rule(item));
  }
  for (const json::Node& item : resources["hugepageLimits"].items()) {
    parsed.hugepages.push_back(parse_hugepage_limit(item));
  }
  for (const json::Node& item : resources["network"]["priorities"].items()) {
    parsed.network_priorities.push_back(
        {checked_word(item["name"], item["name"].string()), item["priority"].number<uint32_t>()});
  }
  for (const auto& [device, limits] : resources["rdma"].members()) {
    parsed.rdma.push_back({checked_word(limits, device),
                           limits["hcaHandles"].optional_number<uint32_t>(),
                           limits["hcaObjects"].optional_number<uint32_t>()});
  }
  return parsed;
}

std::optional<IntelRdt> parse_intel_rdt(const json::Node& rdt) {
  if (!rdt) {
    return std::nullopt;
  }
  IntelRdt parsed{.clos_id = rdt["closID"].string_or(),
                  .schemata = rdt["schemata"].strings(),
                  .l3_cache_schema = rdt["l3CacheSchema"].string_or(),
                  .mem_bw_schema = rdt["memBwSchema"].string_or(),
                  .enable_monitoring = rdt["enableMonitoring"].boolean_or(false) ||
                                       rdt["enableCMT"].boolean_or(false) ||
                                       rdt["enableMBM"].boolean_or(false)};
  const std::string& name = parsed.clos_id;
  if (name == "." || name == ".." || (name != "/" && sys::contains(name, '/'))) {
    rdt["closID"].fail(R"(expected the name of a class, or "/" for the default one)");
  }
  if (const std::string& line = parsed.mem_bw_schema;
      !line.empty() && (!line.starts_with("MB:") || sys::contains(sys::trim(line), '\n'))) {
    rdt["memBwSchema"].fail(R"(must be one line that starts with "MB:")");
  }
  for (const json::Node& line : rdt["schemata"].items()) {
    if (sys::contains(line.string(), '\n')) {
      line.fail("must be one line");
    }
  }
  return parsed;
}

}  // namespace runwax::spec
