#include <random>

#include "runwax/cgroup/places.hpp"
#include "runwax/sys/text.hpp"
#include "support.hpp"

namespace runwax::test {
namespace {

spec::Resources resources_from(const std::string& text) {
  return spec::parse_resources(json::Document("test", text).root());
}

std::string writes_of(const std::vector<cgroup::Setting>& settings) {
  std::string text;
  for (const cgroup::Setting& setting : settings) {
    text += fmt::format("{}={};", setting.file, setting.value);
  }
  return text;
}

std::string text_of(const cgroup::Properties& properties) {
  std::string text;
  for (const cgroup::Property& property : properties) {
    text += fmt::format("{} {} {};", property.name, property.signature, json::dump(property.value));
  }
  return text;
}

bool rule_matches(const spec::DeviceRule& rule, char type, int major, int minor, char access) {
  return (rule.type == 'a' || rule.type == type) && rule.major.value_or(major) == major &&
         rule.minor.value_or(minor) == minor && sys::contains(rule.access, access);
}

bool last_match(const std::vector<spec::DeviceRule>& rules, bool allowed, char type, int major,
                int minor, char access) {
  for (const spec::DeviceRule& rule : rules) {
    allowed = rule_matches(rule, type, major, minor, access) ? rule.allow : allowed;
  }
  return allowed;
}

bool run_device_filter(const std::vector<bpf_insn>& program, char type, int major, int minor,
                       uint32_t access) {
  const uint32_t kind = type == 'b' ? BPF_DEVCG_DEV_BLOCK : BPF_DEVCG_DEV_CHAR;
  const std::array<uint32_t, 3> context{(access << 16) | kind, static_cast<uint32_t>(major),
                                        static_cast<uint32_t>(minor)};
  std::array<uint32_t, 5> registers{};
  for (size_t next = 0;; ++next) {
    const bpf_insn& step = program.at(next);
    uint32_t& target = registers.at(step.dst_reg);
    const auto operand = static_cast<uint32_t>(step.imm);
    switch (step.code) {
      case BPF_LDX | BPF_MEM | BPF_W:
        target = context.at(step.off / 4);
        break;
      case BPF_ALU | BPF_X | BPF_MOV:
        target = registers.at(step.src_reg);
        break;
      case BPF_ALU | BPF_MOV:
        target = operand;
        break;
      case BPF_ALU | BPF_AND:
        target &= operand;
        break;
      case BPF_ALU | BPF_X | BPF_OR:
        target |= registers.at(step.src_reg);
        break;
      case BPF_ALU | BPF_LSH:
        target <<= operand;
        break;
      case BPF_ALU | BPF_RSH:
        target >>= operand;
        break;
      case BPF_JMP32 | BPF_JEQ:
      case BPF_JMP32 | BPF_JNE:
        next += (target == operand) == (BPF_OP(step.code) == BPF_JEQ) ? step.off : 0;
        break;
      default:
        return registers[0] == 1;
    }
  }
}

std::vector<spec::DeviceRule> random_device_rules(std::mt19937& random) {
  const auto number = [&]() -> std::optional<int64_t> {
    return random() % 3 == 0 ? std::nullopt : std::optional<int64_t>(50 + (random() % 2));
  };
  constexpr std::array kAccess{"r", "w", "rw", "rwm"};
  std::vector<spec::DeviceRule> rules{{random() % 2 == 0}};
  for (size_t count = random() % 5; count > 0; --count) {
    rules.push_back({random() % 2 == 0, std::string_view("abc").at(random() % 3), number(),
                     number(), kAccess.at(random() % 4)});
  }
  return rules;
}

}  // namespace

TEST_CASE("the eBPF filter and v1's exceptions both follow the last rule that matches") {
  std::mt19937 random(7);
  int expressible = 0;
  for (int round = 0; round < 500; ++round) {
    const auto rules = random_device_rules(random);
    const auto policy = cgroup::DevicePolicy::from_rules(rules);
    const auto program = policy.program();
    const bool fits_v1 = failure_of([&] { return policy.exceptions(); }) == "(no failure)";
    expressible += static_cast<int>(fits_v1);
    REQUIRE(run_device_filter(program, 'c', 1, 3, BPF_DEVCG_ACC_READ | BPF_DEVCG_ACC_WRITE));
    for (int device = 0; device < 18; ++device) {
      const char type = device % 2 == 0 ? 'b' : 'c';
      const int major = 50 + (device / 2 % 3);
      const int minor = 50 + (device / 6);
      const bool reads = last_match(rules, false, type, major, minor, 'r');
      const bool writes = last_match(rules, false, type, major, minor, 'w');
      REQUIRE(run_device_filter(program, type, major, minor, BPF_DEVCG_ACC_READ) == reads);
      REQUIRE(run_device_filter(program, type, major, minor,
                                BPF_DEVCG_ACC_READ | BPF_DEVCG_ACC_WRITE) == (reads && writes));
      REQUIRE((!fits_v1 || last_match(policy.exceptions(), policy.allow_by_default, type, major,
                                      minor, 'w') == writes));
    }
  }
  CHECK(expressible > 250);
}

TEST_CASE("an allowed device's numbers stand for no other device") {
  const auto program = cgroup::DevicePolicy::from_rules({{true, 'c', 4096 + 50, 1, "rwm"},
                                                         {true, 'c', 50, (1 << 20) + 2, "rwm"},
                                                         {true, 'c', 4095, (1 << 20) - 1, "rwm"},
                                                         {true, 'c', 50, 3, "rwm"}})
                           .program();
  CHECK(run_device_filter(program, 'c', 50, 3, BPF_DEVCG_ACC_READ));
  CHECK(run_device_filter(program, 'c', 4095, (1 << 20) - 1, BPF_DEVCG_ACC_READ));
  CHECK_FALSE(run_device_filter(program, 'b', 50, 3, BPF_DEVCG_ACC_READ));
  CHECK_FALSE(run_device_filter(program, 'c', 50, 1, BPF_DEVCG_ACC_READ));
  CHECK_FALSE(run_device_filter(program, 'c', 51, 2, BPF_DEVCG_ACC_READ));
}

TEST_CASE("v2 gets swap less memory, and weights on its own scale") {
  CHECK(writes_of(cgroup::v2_settings(resources_from(R"({"memory": {"limit": 100, "swap": 150},
      "cpu": {"shares": 1024, "period": 5000}, "unified": {"io.max": "8:0 rbps=1\n8:1 rbps=2\n"}})"))) ==
        "memory.swap.max=50;memory.max=100;cpu.weight=100;cpu.max=max 5000;"
        "io.max=8:0 rbps=1;io.max=8:1 rbps=2;");
  CHECK(cgroup::shares_to_weight(2) == 1);
  CHECK(cgroup::shares_to_weight(512) == 59);
  CHECK(cgroup::shares_to_weight(262'144) == 10'000);
}

TEST_CASE("a ceiling lowers what the config asks for, swap included") {
  const cgroup::Ceilings ceilings{1000, 10};
  const auto lowered = [&](const std::string& text) {
    return writes_of(cgroup::v2_settings(ceilings.lower(resources_from(text))));
  };
  CHECK(lowered("{}") == "pids.max=10;memory.swap.max=0;memory.max=1000;");
  CHECK(lowered(R"({"memory": {"limit": -1, "swap": -1}, "pids": {"limit": -1}})") ==
        lowered("{}"));
  CHECK(lowered(R"({"memory": {"limit": 5000, "swap": 9000}, "pids": {"limit": 2048}})") ==
        lowered("{}"));
  CHECK(lowered(R"({"memory": {"limit": 600, "swap": 1200}, "pids": {"limit": 5}})") ==
        "pids.max=5;memory.swap.max=400;memory.max=600;");
  // What the kubelet sends.
  CHECK(lowered(R"({"unified": {"memory.swap.max": "0", "memory.oom.group": "1"}})") ==
        lowered("{}") + "memory.swap.max=0;");
  CHECK(failure_of([&] {
          return lowered(R"({"unified": {"memory.max": "max"}})");
        }).starts_with("linux.resources.unified.memory.max: "));
}

TEST_CASE("an update cannot lift a ceiling by any key") {
  const cgroup::Ceilings ceilings{1000, 10};
  for (const std::string text :
       {R"({"memory": {"limit": 1001}})", R"({"memory": {"limit": -1}})",
        R"({"memory": {"swap": 1001}})", R"({"memory": {"swap": -1}})",
        R"({"memory": {"disableOOMKiller": true}})", R"({"pids": {"limit": 11}})",
        R"({"pids": {"limit": -7}})", R"({"unified": {"pids.max": "max"}})",
        R"({"unified": {"memory.swap.max": "max"}})", R"({"unified": {"cgroup.procs": "1"}})"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(std::ignore = ceilings.admit(resources_from(text)), sys::Error);
    CHECK_NOTHROW(std::ignore = cgroup::Ceilings{}.admit(resources_from(text)));
  }
  CHECK_NOTHROW(
      std::ignore = ceilings.admit(resources_from(
          R"({"memory": {"limit": 900, "swap": 1000}, "pids": {"limit": 10}, "cpu": {"quota": -1}})")));
}

TEST_CASE("what an engine sends again with an update is lowered as it was at first") {
  cgroup::Ceilings ceilings{1000, 10};
  const std::string config = R"({"memory": {"limit": 5000, "swap": -1}, "pids": {"limit": 2048},
                                 "unified": {"memory.oom.group": "1"}})";
  ceilings.remember(resources_from(config));
  const json::Document stored("test", json::dump(ceilings.to_json()));
  const auto admitted = [&](const std::string& text) {
    return writes_of(cgroup::v2_settings(
        cgroup::Ceilings::from_json(stored.root()).admit(resources_from(text))));
  };
  CHECK(admitted(config) == "pids.max=10;memory.swap.max=0;memory.max=1000;");
  CHECK(admitted(R"({"memory": {"limit": 600, "swap": 1200}})") ==
        "memory.swap.max=400;memory.max=600;");
  CHECK_THROWS_AS(admitted(R"({"memory": {"limit": 600, "swap": 1300}})"), sys::Error);
  CHECK_THROWS_AS(admitted(R"({"memory": {"limit": 4000, "swap": 4000}})"), sys::Error);
  CHECK_THROWS_AS(admitted(R"({"pids": {"limit": 100}})"), sys::Error);
}

TEST_CASE("ceilings are stored with the cgroup") {
  const json::Document stored("test", R"({"version": 1, "token": "t", "rootless": true,
      "mark_attribute": "user.runwax", "own": [], "foreign": []})");
  auto first = cgroup::Cgroup::from_json(stored.root());
  first.set_ceilings(1000, std::nullopt);
  const json::Document saved("test", json::dump(first.to_json()));
  const auto loaded = cgroup::Cgroup::from_json(saved.root());
  CHECK(failure_of([&] { loaded.update(resources_from(R"({"memory": {"limit": 2000}})")); }) ==
        "linux.resources.memory.limit: cannot raise a planned limit; give at most 1000. Until you "
        "do, an engine may send the refused value again with each update");
  CHECK_FALSE(loaded.can_limit(cgroup::Controller::kMemory));
}

TEST_CASE("a unit's place follows from slice, prefix and name") {
  const auto place = [](std::string_view path, bool user = false) {
    return cgroup::Unit::from_path(path, "id", user).relative_path();
  };
  CHECK(place("a-b-c.slice:p:n") == "a.slice/a-b.slice/a-b-c.slice/p-n.scope");
  CHECK(place("-.slice:p:n") == "p-n.scope");
  CHECK(place("") == "system.slice/runwax-id.scope");
  CHECK(place(":p:n", true) == "user.slice/p-n.scope");
  for (const char* bad : {"/a/b", "a.slice:p", "a:p:n", "a--b.slice:p:n", "a.slice:p:../n"}) {
    CHECK(failure_of([&] { return place(bad); }).starts_with("linux.cgroupsPath: "));
  }
}

TEST_CASE("limits and annotations become unit properties") {
  CHECK(text_of(cgroup::limit_properties(cgroup::v2_settings(resources_from(
            R"({"cpu": {"quota": 12345, "cpus": "0-2,9"}, "unified": {"memory.high": "2M"}})")))) ==
        "CPUQuotaPeriodUSec t 100000;CPUQuotaPerSecUSec t 130000;AllowedCPUs ay [7,2];"
        "MemoryHigh t 2097152;");
  const auto annotated = [](const std::string& name, const std::string& value) {
    return text_of(cgroup::annotated_properties({{"org.systemd.property." + name, value}}));
  };
  CHECK(annotated("TimeoutStopSec", "1.5") == "TimeoutStopUSec t 1500000;");
  CHECK(annotated("TimeoutStopUSec", "uint64 7") == "TimeoutStopUSec t 7;");
  CHECK(annotated("After", "['a.service', 'b.service']") ==
        R"(After as ["a.service","b.service"];)");
  CHECK(annotated("CollectMode", "'inactive'") == R"(CollectMode s "inactive";)");
  CHECK_THROWS_AS(annotated("CollectMode", "inactive"), sys::Error);
}

TEST_CASE("schemata match whatever the kernel's padding") {
  const std::string present = "    L3:0=00ff;1=7ff\n    MB:0= 50;1=100\n";
  CHECK(cgroup::schemata_match("L3:0=FF\nMB:1=100;0=50", present));
  CHECK_FALSE(cgroup::schemata_match("L3:1=ff", present));
  CHECK_FALSE(cgroup::schemata_match("L2:0=ff", present));
}

}  // namespace runwax::test
