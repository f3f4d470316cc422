#include <array>
#include <cstdlib>

#include "runwax/cli/runtime_verbs.hpp"
#include "runwax/runtime/container.hpp"
#include "runwax/runtime/lowest_limits.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

enum class FlagType { kNumber, kSize, kText };

// A flag stands for one key of `linux.resources`.
struct ResourceFlag {
  const char* name;
  const char* section;
  const char* key;
  FlagType type;
  const char* help;
};

constexpr auto kResourceFlags = std::to_array<ResourceFlag>({
    {"--blkio-weight", "blockIO", "weight", FlagType::kNumber, "I/O weight, from 10 to 1000"},
    {"--cpu-period", "cpu", "period", FlagType::kNumber, "the quota's period, in microseconds"},
    {"--cpu-quota", "cpu", "quota", FlagType::kNumber, "CPU microseconds in a period; -1: any"},
    {"--cpu-burst", "cpu", "burst", FlagType::kNumber, "unused quota that may be saved up"},
    {"--cpu-share", "cpu", "shares", FlagType::kNumber, "CPU weight against other containers"},
    {"--cpu-rt-period", "cpu", "realtimePeriod", FlagType::kNumber, "the real-time period"},
    {"--cpu-rt-runtime", "cpu", "realtimeRuntime", FlagType::kNumber, "the real-time quota"},
    {"--cpu-idle", "cpu", "idle", FlagType::kNumber, "1: run only when a CPU is idle"},
    {"--cpuset-cpus", "cpu", "cpus", FlagType::kText, "CPUs to use, such as 0-3,7"},
    {"--cpuset-mems", "cpu", "mems", FlagType::kText, "memory nodes to use"},
    {"--memory", "memory", "limit", FlagType::kSize, "memory limit, such as 512M; -1: none"},
    {"--memory-reservation", "memory", "reservation", FlagType::kSize, "soft memory limit"},
    {"--memory-swap", "memory", "swap", FlagType::kSize, "limit on memory and swap; -1: none"},
    {"--kernel-memory", "memory", "kernel", FlagType::kSize, "obsolete, and refused"},
    {"--kernel-memory-tcp", "memory", "kernelTCP", FlagType::kSize, "limit on TCP buffers"},
    {"--pids-limit", "pids", "limit", FlagType::kNumber, "most processes and threads; -1: any"},
});

const char* value_name(FlagType type) {
  if (type == FlagType::kText) {
    return "LIST";
  }
  return type == FlagType::kSize ? "SIZE" : "NUMBER";
}

using FlagValues = std::array<std::optional<std::string>, kResourceFlags.size()>;

// Units are powers of 1024, however they are spelt: 1.5g, 64M, 64mb, 64MiB.
std::optional<int64_t> parse_byte_size(const std::string& text) {
  if (const auto plain = sys::parse_number<int64_t>(text)) {
    return plain;
  }
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  char* end = nullptr;
  const std::string number = text.substr(0, digits);
  double bytes = std::strtod(number.c_str(), &end);
  if (digits == 0 || *end != '\0') {
    return std::nullopt;
  }
  const std::string unit = sys::lower_case(sys::trim(text.substr(digits)));
  for (const std::string prefix : {"", "k", "m", "g", "t", "p"}) {
    if (unit == prefix || unit == prefix + "b" || (!prefix.empty() && unit == prefix + "ib")) {
      return bytes < 0x1p63 ? std::optional(static_cast<int64_t>(bytes)) : std::nullopt;
    }
    bytes *= 1024;
  }
  return std::nullopt;
}

json::Value flag_value(const ResourceFlag& flag, const std::string& text) {
  if (flag.type == FlagType::kText) {
    return text;
  }
  const bool is_size = flag.type == FlagType::kSize;
  const std::string trimmed(sys::trim(text));
  const auto number = is_size ? parse_byte_size(trimmed) : sys::parse_number<int64_t>(trimmed);
  if (!number) {
    sys::fail("invalid value for {}: expected {}, not \"{}\"", flag.name,
              is_size ? "a size such as 512M or 1.5G" : "a whole number", text);
  }
  return *number;
}

json::Document resources_from_flags(const FlagValues& values) {
  json::Value resources = json::object();
  for (size_t index = 0; index < values.size(); ++index) {
    if (const std::string text = values.at(index).value_or(""); !text.empty()) {
      const ResourceFlag& flag = kResourceFlags.at(index);
      json::Value section = resources.find(flag.section) != nullptr ? resources[flag.section]  //
                                                                    : json::object();
      section.set(flag.key, flag_value(flag, text));
      resources.set(flag.section, std::move(section));
    }
  }
  return {"flags", json::dump(resources)};
}

json::Document resources_from_file(const std::string& path) {
  return path == "-" ? json::Document("stdin", sys::read_stdin())
                     : json::Document(path, sys::read_file(AT_FDCWD, path));
}

}  // namespace

int update_verb(const Globals& globals, Arguments& arguments) {
  std::string id;
  std::string file;
  FlagValues values;
  spec::IntelRdt rdt;
  arguments.option("-r,--resources FILE", file,
                   "a file with the JSON of linux.resources, or - for stdin");
  for (size_t index = 0; index < values.size(); ++index) {
    const ResourceFlag& flag = kResourceFlags.at(index);
    arguments.option(fmt::format("{} {}", flag.name, value_name(flag.type)), values.at(index),
                     flag.help);
  }
  arguments.option("--l3-cache-schema SCHEMA", rdt.l3_cache_schema, "Intel RDT's L3 cache schema");
  arguments.option("--mem-bw-schema SCHEMA", rdt.mem_bw_schema,
                   "Intel RDT's memory bandwidth schema");
  arguments.operand("ID", id, "the container");
  arguments.describe("What is not named stays as it is. Device rules cannot be changed.");
  arguments.parse();

  const json::Document flags = resources_from_flags(values);
  if (!file.empty() && !flags.value().keys().empty()) {
    throw UsageError("give --resources or single limits, not both");
  }
  const json::Document request = file.empty() ? flags : resources_from_file(file);
  const spec::Resources resources = spec::parse_resources(request.root());

  const auto container = runtime::Container::open_locked(globals.state_root, id);
  if (const runtime::Status status = container.known_status();
      status == runtime::Status::kStopped || status == runtime::Status::kCreating) {
    sys::fail("container not running: {} is {}", id, runtime::status_name(status));
  }
  const cgroup::Cgroup cgroup = container.cgroup();
  if (!rdt.l3_cache_schema.empty() || !rdt.mem_bw_schema.empty()) {
    cgroup.update(rdt);
  }
  if (container.record().supervised) {
    runtime::remember_limits(container.entry(), cgroup);
  }
  cgroup.update(resources);
  return 0;
}

}  // namespace runwax::cli
