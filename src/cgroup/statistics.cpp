
#include "runwax/cgroup/files.hpp"
#include "runwax/cgroup/places.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

// The keys and units are those of `runc events`.
namespace runwax::cgroup {
namespace {

using json::object;
using json::Value;

uint64_t to_count(std::string_view text) {
  return sys::parse_number<uint64_t>(text).value_or(0);
}

uint64_t count_in(const std::string& directory, std::string_view file) {
  return read_number(directory, file).value_or(0);
}

// Calls `visit` with the words of each line.
template <typename Visit>
void for_each_line(const std::string& directory, std::string_view file, const Visit& visit) {
  const std::string text = read_control(directory, file).value_or("");
  for (const std::string_view line : sys::split(text, '\n')) {
    if (const auto words = sys::split(line, ' '); !words.empty()) {
      visit(words);
    }
  }
}

Value read_table(const std::string& directory, std::string_view file) {
  Value table = object();
  for_each_line(directory, file, [&](const auto& words) {
    table.add(std::string(words.front()), to_count(words.back()));
  });
  return table;
}

uint64_t entry_of(const Value& table, std::string_view key) {
  return to_count(table[key].text());
}

std::pair<std::string_view, std::string_view> cut(std::string_view text, char separator) {
  const size_t at = text.find(separator);
  return {text.substr(0, at), text.substr(at + 1)};
}

void add_pressure(Value& parent, const Places& places, std::string_view file) {
  Value pressure = object();
  for_each_line(places.unified() ? places.v2_directory() : "", file, [&](const auto& words) {
    Value figures = object();
    for (size_t index = 1; index < words.size(); ++index) {
      const auto [name, number] = cut(words[index], '=');
      figures.add(std::string(name), Value(json::Kind::kNumber, std::string(number)));
    }
    pressure.add(std::string(words.front()), std::move(figures));
  });
  if (!pressure.keys().empty()) {
    parent.add("psi", std::move(pressure));
  }
}

Value v1_cpu_usage(const std::string& directory) {
  const Value ticks = read_table(directory, "cpuacct.stat");
  const uint64_t tick = 1'000'000'000 / static_cast<uint64_t>(::sysconf(_SC_CLK_TCK));
  Value usage = object({{"total", count_in(directory, "cpuacct.usage")}});
  for (const auto& [key, file] : {std::pair{"percpu", "cpuacct.usage_percpu"},
                                  std::pair{"percpu_kernel", "cpuacct.usage_percpu_sys"},
                                  std::pair{"percpu_user", "cpuacct.usage_percpu_user"}}) {
    Value each = json::array();
    for_each_line(directory, file, [&](const auto& words) {
      for (const std::string_view word : words) {
        each.push(to_count(word));
      }
    });
    usage.add(key, std::move(each));
  }
  usage.add("kernel", entry_of(ticks, "system") * tick);
  usage.add("user", entry_of(ticks, "user") * tick);
  return usage;
}

Value cpu_statistics(const Places& places) {
  const Value stat = read_table(places.directory("cpu"), "cpu.stat");
  const auto nanoseconds = [&](std::string_view key) { return entry_of(stat, key) * 1000; };
  const bool v2 = places.unified();
  Value cpu =
      object({{"usage", v2 ? object({{"total", nanoseconds("usage_usec")},
                                     {"kernel", nanoseconds("system_usec")},
                                     {"user", nanoseconds("user_usec")}})
                           : v1_cpu_usage(places.directory("cpuacct"))},
              {"throttling", object({{"periods", entry_of(stat, "nr_periods")},
                                     {"throttledPeriods", entry_of(stat, "nr_throttled")},
                                     {"throttledTime", v2 ? nanoseconds("throttled_usec")
                                                          : entry_of(stat, "throttled_time")}})}});
  add_pressure(cpu, places, "cpu.pressure");
  return cpu;
}

Value cpuset_statistics(const Places& places) {
  const std::string directory = places.directory("cpuset");
  Value cpuset = object();
  for (const std::string name : {"cpus", "mems"}) {
    const std::string ranges = read_control(directory, "cpuset." + name).value_or("");
    Value members = json::array();
    for (const std::string_view range : sys::split(ranges, ',')) {
      const auto [first, last] = cut(range, '-');
      for (uint64_t member = to_count(first); member <= to_count(last); ++member) {
        members.push(member);
      }
    }
    cpuset.add(name, std::move(members));
  }
  for (const std::string name : {"cpu_exclusive", "mem_hardwall", "mem_exclusive", "memory_migrate",
                                 "memory_spread_page", "memory_spread_slab", "memory_pressure",
                                 "sched_load_balance", "sched_relax_domain_level"}) {
    const std::string text = read_control(directory, "cpuset." + name).value_or("");
    cpuset.add(name, sys::parse_number<int64_t>(text).value_or(0));
  }
  return cpuset;
}

Value memory_entry(uint64_t limit, uint64_t usage, uint64_t peak, uint64_t failures) {
  return object({{"limit", limit}, {"usage", usage}, {"max", peak}, {"failcnt", failures}});
}

Value v1_memory_entry(const std::string& directory, const std::string& prefix) {
  return memory_entry(count_in(directory, prefix + ".limit_in_bytes"),
                      count_in(directory, prefix + ".usage_in_bytes"),
                      count_in(directory, prefix + ".max_usage_in_bytes"),
                      count_in(directory, prefix + ".failcnt"));
}

Value v1_memory_statistics(const std::string& directory) {
  const Value raw = read_table(directory, "memory.stat");
  return object({{"cache", entry_of(raw, "cache")},
                 {"usage", v1_memory_entry(directory, "memory")},
                 {"swap", v1_memory_entry(directory, "memory.memsw")},
                 {"kernel", v1_memory_entry(directory, "memory.kmem")},
                 {"kernelTCP", v1_memory_entry(directory, "memory.kmem.tcp")},
                 {"raw", raw}});
}

// `swap` includes memory, as on v1.
Value v2_memory_statistics(const std::string& directory) {
  const Value raw = read_table(directory, "memory.stat");
  const auto limit = read_number(directory, "memory.max");
  const auto swap_limit = read_number(directory, "memory.swap.max");
  const uint64_t used = count_in(directory, "memory.current");
  return object(
      {{"cache", entry_of(raw, "file")},
       {"usage", memory_entry(limit.value_or(UINT64_MAX), used, count_in(directory, "memory.peak"),
                              read_field(directory, "memory.events", "max").value_or(0))},
       {"swap", memory_entry(limit && swap_limit ? *limit + *swap_limit : UINT64_MAX,
                             used + count_in(directory, "memory.swap.current"), 0, 0)},
       {"kernel", memory_entry(0, 0, 0, 0)},
       {"kernelTCP", memory_entry(0, 0, 0, 0)},
       {"raw", raw}});
}

Value memory_statistics(const Places& places) {
  const std::string directory = places.directory("memory");
  Value memory =
      places.unified() ? v2_memory_statistics(directory) : v1_memory_statistics(directory);
  add_pressure(memory, places, "memory.pressure");
  return memory;
}

Value pids_statistics(const Places& places) {
  const std::string directory = places.directory("pids");
  Value pids = object({{"current", count_in(directory, "pids.current")}});
  if (const auto limit = read_number(directory, "pids.max")) {
    pids.add("limit", *limit);
  }
  return pids;
}

Value io_entry(std::string_view device, std::string_view operation, std::string_view count) {
  const auto [major, minor] = cut(device, ':');
  return object({{"major", to_count(major)},
                 {"minor", to_count(minor)},
                 {"op", operation},
                 {"value", to_count(count)}});
}

// `unit` is "bytes" or "ios", as v2 names them.
Value io_entries(const Places& places, std::string_view v1_file, std::string_view unit) {
  Value entries = json::array();
  for_each_line(places.v1_directory("blkio"), v1_file, [&](const auto& words) {
    if (words.size() == 3) {
      entries.push(io_entry(words[0], words[1], words[2]));
    }
  });
  for_each_line(places.directory("io"), "io.stat", [&](const auto& words) {
    for (const std::string_view word : words) {
      const auto [name, count] = cut(word, '=');
      if (name.ends_with(unit) && (name[0] == 'r' || name[0] == 'w')) {
        entries.push(io_entry(words[0], name[0] == 'r' ? "Read" : "Write", count));
      }
    }
  });
  return entries;
}

Value io_statistics(const Places& places) {
  Value io = object(
      {{"ioServiceBytesRecursive",
        io_entries(places, "blkio.throttle.io_service_bytes_recursive", "bytes")},
       {"ioServicedRecursive", io_entries(places, "blkio.throttle.io_serviced_recursive", "ios")}});
  add_pressure(io, places, "io.pressure");
  return io;
}

Value hugetlb_statistics(const Places& places) {
  Value sizes = object();
  const std::string directory = places.directory("hugetlb");
  const sys::Fd cgroup = sys::try_open(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY);
  if (!cgroup) {
    return sizes;
  }
  const bool v2 = places.unified();
  for (const std::string& file : sys::list_directory(cgroup.get())) {
    const auto parts = sys::split(file, '.');
    if (parts.size() == 3 && parts[0] == "hugetlb" &&
        parts[2] == (v2 ? "current" : "usage_in_bytes")) {
      const std::string prefix = fmt::format("hugetlb.{}.", parts[1]);
      sizes.add(std::string(parts[1]),
                object({{"usage", count_in(directory, file)},
                        {"max", count_in(directory, prefix + "max_usage_in_bytes")},
                        {"failcnt", v2 ? read_field(directory, prefix + "events", "max").value_or(0)
                                       : count_in(directory, prefix + "failcnt")}}));
    }
  }
  return sizes;
}

Value rdt_statistics(const Places& places) {
  Value rdt = object();
  if (places.rdt) {
    const std::string schemata = read_control(places.rdt->directory, "schemata").value_or("");
    Value lines = json::array();
    for (const std::string_view line : sys::split(schemata, '\n')) {
      lines.push(sys::trim(line));
    }
    rdt.add("schemata", std::move(lines));
  }
  return rdt;
}

}  // namespace

json::Value Cgroup::statistics() const {
  const Places& places = *places_;
  return object({{"cpu", cpu_statistics(places)},
                 {"cpuset", cpuset_statistics(places)},
                 {"memory", memory_statistics(places)},
                 {"pids", pids_statistics(places)},
                 {"blkio", io_statistics(places)},
                 {"hugetlb", hugetlb_statistics(places)},
                 {"intel_rdt", rdt_statistics(places)},
                 {"network_interfaces", nullptr}});
}

}  // namespace runwax::cgroup
