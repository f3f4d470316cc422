#include "runwax/spec/process.hpp"

#include <sys/capability.h>
#include <sys/resource.h>

#include <algorithm>
#include <cctype>
#include <climits>

#include "names.hpp"
#include "runwax/sys/log.hpp"

namespace runwax::spec {
namespace {

constexpr auto kRlimits = std::to_array<NamedConstant>({
    {"RLIMIT_AS", RLIMIT_AS},
    {"RLIMIT_CORE", RLIMIT_CORE},
    {"RLIMIT_CPU", RLIMIT_CPU},
    {"RLIMIT_DATA", RLIMIT_DATA},
    {"RLIMIT_FSIZE", RLIMIT_FSIZE},
    {"RLIMIT_LOCKS", RLIMIT_LOCKS},
    {"RLIMIT_MEMLOCK", RLIMIT_MEMLOCK},
    {"RLIMIT_MSGQUEUE", RLIMIT_MSGQUEUE},
    {"RLIMIT_NICE", RLIMIT_NICE},
    {"RLIMIT_NOFILE", RLIMIT_NOFILE},
    {"RLIMIT_NPROC", RLIMIT_NPROC},
    {"RLIMIT_RSS", RLIMIT_RSS},
    {"RLIMIT_RTPRIO", RLIMIT_RTPRIO},
    {"RLIMIT_RTTIME", RLIMIT_RTTIME},
    {"RLIMIT_SIGPENDING", RLIMIT_SIGPENDING},
    {"RLIMIT_STACK", RLIMIT_STACK},
});

constexpr auto kSchedulerPolicies = std::to_array<NamedConstant>({
    {"SCHED_OTHER", 0},
    {"SCHED_FIFO", 1},
    {"SCHED_RR", 2},
    {"SCHED_BATCH", 3},
    {"SCHED_ISO", 4},
    {"SCHED_IDLE", 5},
    {"SCHED_DEADLINE", 6},
});

constexpr auto kSchedulerFlags = std::to_array<NamedConstant>({
    {"SCHED_FLAG_RESET_ON_FORK", 0x01},
    {"SCHED_FLAG_RECLAIM", 0x02},
    {"SCHED_FLAG_DL_OVERRUN", 0x04},
    {"SCHED_FLAG_KEEP_POLICY", 0x08},
    {"SCHED_FLAG_KEEP_PARAMS", 0x10},
    {"SCHED_FLAG_UTIL_CLAMP_MIN", 0x20},
    {"SCHED_FLAG_UTIL_CLAMP_MAX", 0x40},
});

constexpr auto kIoClasses = std::to_array<NamedConstant>({
    {"IOPRIO_CLASS_RT", 1},
    {"IOPRIO_CLASS_BE", 2},
    {"IOPRIO_CLASS_IDLE", 3},
});

int number_between(const json::Node& node, int lowest, int highest) {
  const int number = node.optional_number<int>().value_or(0);
  if (number < lowest || number > highest) {
    node.fail(fmt::format("must be from {} to {}, not {}", lowest, highest, number));
  }
  return number;
}

User parse_user(const json::Node& node) {
  User user{parse_id(node["uid"]), parse_id(node["gid"]), node["umask"].optional_number<mode_t>()};
  for (const json::Node& gid : node["additionalGids"].items(NGROUPS_MAX)) {
    user.additional_gids.push_back(parse_id(gid));
  }
  return user;
}

CapabilitySet parse_capability_set(const json::Node& names) {
  CapabilitySet set = 0;
  std::vector<std::string> unknown;
  for (const json::Node& name : names.items()) {
    if (const auto number = capability_number(name.string())) {
      set |= CapabilitySet{1} << *number;
    } else {
      unknown.push_back(name.string());
    }
  }
  if (!unknown.empty()) {
    // The spec asks for a warning here, not a failure.
    sys::log_warning(names.describe("ignoring unknown capabilities " + sys::join(unknown, ", ")));
  }
  return set;
}

std::optional<Capabilities> parse_capabilities(const json::Node& node) {
  if (!node) {
    return std::nullopt;
  }
  return Capabilities{
      parse_capability_set(node["bounding"]), parse_capability_set(node["effective"]),
      parse_capability_set(node["permitted"]), parse_capability_set(node["inheritable"]),
      parse_capability_set(node["ambient"])};
}

std::vector<Rlimit> parse_rlimits(const json::Node& list) {
  std::vector<Rlimit> limits;
  for (const json::Node& node : list.items()) {
    const Rlimit limit{node["type"].string(),
                       static_cast<int>(constant_named(node["type"], kRlimits)),
                       node["soft"].optional_number<uint64_t>().value_or(0),
                       node["hard"].optional_number<uint64_t>().value_or(0)};
    if (std::any_of(limits.begin(), limits.end(),
                    [&](const Rlimit& earlier) { return earlier.resource == limit.resource; })) {
      node["type"].fail(fmt::format("{} is listed twice", limit.name));
    }
    if (limit.soft > limit.hard) {
      node["soft"].fail("is above the hard limit");
    }
    limits.push_back(limit);
  }
  return limits;
}

std::optional<Scheduler> parse_scheduler(const json::Node& node) {
  if (!node) {
    return std::nullopt;
  }
  const Scheduler scheduler{
      static_cast<uint32_t>(constant_named(node["policy"], kSchedulerPolicies)),
      flags_named(node["flags"], kSchedulerFlags),
      number_between(node["nice"], -20, 19),
      number_between(node["priority"], 0, 99),
      node["runtime"].optional_number<uint64_t>().value_or(0),
      node["deadline"].optional_number<uint64_t>().value_or(0),
      node["period"].optional_number<uint64_t>().value_or(0)};
  const std::string& policy = node["policy"].string();
  if (scheduler.priority != 0 && policy != "SCHED_FIFO" && policy != "SCHED_RR") {
    node["priority"].fail("can be set only with SCHED_FIFO or SCHED_RR");
  }
  if ((scheduler.runtime | scheduler.deadline | scheduler.period) != 0 &&
      policy != "SCHED_DEADLINE") {
    node.fail("runtime, deadline and period can be set only with SCHED_DEADLINE");
  }
  return scheduler;
}

std::vector<std::string> parse_environment(const json::Node& list) {
  std::vector<std::string> env;
  for (const json::Node& entry : list.items()) {
    if (const size_t equals = entry.string().find('=');
        equals == 0 || equals == std::string::npos) {
      entry.fail("invalid environment variable; write NAME=value");
    }
    env.push_back(entry.string());
  }
  return env;
}

}  // namespace

Process parse_process(const json::Node& process) {
  Process parsed{.terminal = process["terminal"].boolean_or(false),
                 .user = parse_user(process["user"]),
                 .args = process["args"].strings(),
                 .env = parse_environment(process["env"]),
                 .cwd = absolute_path_of(process["cwd"]),
                 .capabilities = parse_capabilities(process["capabilities"]),
                 .rlimits = parse_rlimits(process["rlimits"]),
                 .no_new_privileges = process["noNewPrivileges"].boolean_or(false),
                 .apparmor_profile = process["apparmorProfile"].string_or(),
                 .selinux_label = process["selinuxLabel"].string_or(),
                 .scheduler = parse_scheduler(process["scheduler"]),
                 .initial_affinity = parse_number_mask(process["execCPUAffinity"]["initial"]),
                 .final_affinity = parse_number_mask(process["execCPUAffinity"]["final"])};
  if (parsed.args.empty()) {
    process["args"].fail("must not be empty; name the program to run");
  }
  if (const json::Node size = process["consoleSize"]; size && parsed.terminal) {
    parsed.console_size = {size["height"].number<uint16_t>(), size["width"].number<uint16_t>()};
  }
  if (const json::Node score = process["oomScoreAdj"]) {
    parsed.oom_score_adj = number_between(score, -1000, 1000);
  }
  if (const json::Node io = process["ioPriority"]) {
    parsed.io_priority = {static_cast<int>(constant_named(io["class"], kIoClasses)),
                          number_between(io["priority"], 0, 7)};
  }
  return parsed;
}

std::optional<int> capability_number(std::string_view name) {
  cap_value_t number = 0;
  // libcap also takes a bare number, and stops at the first character that no name has.
  const bool is_name = name.size() > 4 && sys::lower_case(name.substr(0, 4)) == "cap_" &&
                       std::all_of(name.begin(), name.end(), [](unsigned char letter) {
                         return std::isalpha(letter) != 0 || letter == '_';
                       });
  if (!is_name || cap_from_name(std::string(name).c_str(), &number) != 0) {
    return std::nullopt;
  }
  return number;
}

std::vector<std::string> capability_names(CapabilitySet set) {
  std::vector<std::string> names;
  for (int number = 0; set != 0; ++number, set >>= 1) {
    if ((set & 1) != 0) {
      char* lower = cap_to_name(number);
      std::string& name = names.emplace_back(lower);
      cap_free(lower);
      std::transform(name.begin(), name.end(), name.begin(),
                     [](unsigned char letter) { return std::toupper(letter); });
    }
  }
  return names;
}

CapabilitySet known_capabilities() {
  return (CapabilitySet{1} << (CAP_LAST_CAP + 1)) - 1;
}

std::optional<std::string_view> find_variable(std::span<const std::string> env,
                                              std::string_view name) {
  std::optional<std::string_view> value;
  for (const std::string_view entry : env) {
    if (entry.size() > name.size() && entry.starts_with(name) && entry[name.size()] == '=') {
      value = entry.substr(name.size() + 1);
    }
  }
  return value;
}

}  // namespace runwax::spec
