#include <sched.h>

#include "../../src/runtime/steps.hpp"
#include "fuzz.hpp"
#include "runwax/cgroup/systemd.hpp"
#include "runwax/plan/accepted_plan.hpp"
#include "runwax/plan/pod.hpp"
#include "runwax/runtime/id_maps.hpp"
#include "runwax/seccomp/program.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

// The input is config.json. Steps are made and never run, and host paths lead into our directory.
namespace runwax::fuzz {
namespace {

std::string confined(const std::string& path) {
  const std::string clean = sys::clean_path(path);
  return sys::path_within(clean, scratch()) ? clean : scratch(sys::clean_path("/" + clean));
}

// The parser itself looks at these paths.
json::Document with_confined_namespaces(const json::Document& document) {
  json::Value root = document.value();
  json::Value linux_part = root["linux"];
  json::Value list = json::array();
  bool joins = false;
  for (json::Value item : linux_part["namespaces"].items()) {
    if (item["path"].text().starts_with('/')) {
      item.set("path", confined(item["path"].text()));
      joins = true;
    }
    list.push(std::move(item));
  }
  if (!joins) {
    return document;
  }
  linux_part.set("namespaces", list);
  root.set("linux", linux_part);
  return {"confined", json::dump(root)};
}

spec::Config parse_confined(const json::Document& document) {
  spec::Config config = spec::parse_config(with_confined_namespaces(document), scratch("bundle"));
  config.rootfs = confined(config.rootfs);
  for (spec::Mount& mount : config.mounts) {
    mount.source = mount.is_bind() ? confined(mount.source) : mount.source;
  }
  for (std::vector<spec::Hook>& stage : config.hooks.stages) {
    for (spec::Hook& hook : stage) {
      hook.path = confined(hook.path);
    }
  }
  return config;
}

// Of no machine.
const cgroup::Cgroup& hybrid_cgroup() {
  static const auto made = cgroup::Cgroup::from_json(json::Document("cgroup", R"({
    "version": 1, "token": "", "mark_attribute": "", "rootless": false, "foreign": [],
    "own": [{"name": "cpu,cpuacct", "options": "cpu,cpuacct", "directory": ""},
            {"name": "unified", "options": "", "directory": ""}]})")
                                                         .root());
  return made;
}

void make_steps(const spec::Config& config) {
  launch::Launch launch;
  succeeds([&] { runtime::add_namespace_steps(launch, config, {}); });
  runtime::open_root_step(config, {});
  succeeds([&] { runtime::add_mount_steps(launch.steps, config, hybrid_cgroup()); });
  runtime::add_device_steps(launch, config, /*supervised=*/true);  // which makes no node
  runtime::add_namespace_settings(launch.steps, config);
  runtime::add_root_entry_steps(launch.steps, config, false);
  if (config.process) {
    succeeds([&] { runtime::add_label_steps(launch.steps, *config.process); });
    runtime::Additions additions;
    const runtime::ProcessOptions options;
    succeeds([&] {
      runtime::add_workload_steps(launch, {config, *config.process, options, scratch("cache")},
                                  additions);
      reach("the last step");
    });
  }
  const auto& uids = config.id_mappings.uids;
  require(runtime::parse_id_map(runtime::format_id_map(uids)) == uids,
          "an id map reads as it is written");
}

void check_seccomp(const spec::Seccomp& profile) {
  seccomp::Program program;
  if (!succeeds([&] { program = seccomp::build_program(profile); })) {
    return;
  }
  reach("a seccomp filter");
  require(!program.empty() && BPF_CLASS(program.back().code) == BPF_RET, "a filter ends");
  for (size_t at = 0; at < program.size(); ++at) {
    const sock_filter& step = program[at];
    const size_t leap = BPF_OP(step.code) == BPF_JA ? step.k : std::max(step.jt, step.jf);
    require(BPF_CLASS(step.code) != BPF_JMP || at + 1 + leap < program.size(),
            "a filter jumps only within itself");
  }
  const auto same = [](const sock_filter& one, const sock_filter& other) {
    return one.code == other.code && one.jt == other.jt && one.jf == other.jf && one.k == other.k;
  };
  const auto cached = seccomp::CacheEntry(scratch("cache"), profile).load().value_or(program);
  require(std::equal(program.begin(), program.end(), cached.begin(), cached.end(), same),
          "the cache gives a profile its own filter");
}

void check_cgroup(const spec::Config& config) {
  for (const auto translate : {cgroup::v1_settings, cgroup::v2_settings}) {
    succeeds([&] {
      const std::vector<cgroup::Setting> settings = translate(config.resources);
      for (const cgroup::Setting& setting : settings) {
        require(!sys::contains(setting.file, '/') && !setting.file.starts_with('.') &&
                    !sys::contains(setting.file, '\0'),
                "a setting names one control file", setting.file);
      }
      cgroup::limit_properties(settings);
      reach("cgroup settings");
    });
  }
  succeeds([&] {
    const spec::Resources lowered = cgroup::Ceilings{4096, 8}.lower(config.resources);
    require(lowered.memory.limit > 0 && lowered.memory.limit <= 4096 && lowered.pids_limit >= 0 &&
                lowered.pids_limit <= 8,
            "no resource passes a ceiling");
  });
  const auto devices = cgroup::DevicePolicy::from_rules(config.resources.devices);
  succeeds([&] { require(!devices.program().empty(), "a device filter has instructions"); });
  succeeds([&] { cgroup::v1_device_properties(devices); });
  succeeds([&] {
    const std::string path =
        cgroup::Unit::from_path(config.cgroups_path, "id", false).relative_path();
    require(!sys::contains(sys::split(path, '/'), ".."), "a unit lies beneath its manager", path);
  });
}

void check_isolation(const plan::AcceptedPlan& plan) {
  const spec::Config& config = plan.config;
  for (const int flag : {CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC, CLONE_NEWUTS}) {
    require(config.makes_namespace(flag), "a run has namespaces of its own");
  }
  for (const spec::Mount& mount : config.mounts) {
    require(!mount.is_bind(), "no mount of the engine's is bound", mount.destination);
  }
  for (const plan::Grant& grant : plan.grants) {
    require(grant.source && sys::path_within(grant.source_path, grant.origin_path),
            "a source lies within its origin", grant.source_path);
  }
  for (const std::vector<spec::Hook>& stage : config.hooks.stages) {
    for (const spec::Hook& hook : stage) {
      require(hook.path == scratch("hook"), "only an allowed hook runs", hook.path);
    }
  }
  require(config.devices.empty() && config.net_devices.empty() && !config.intel_rdt &&
              sys::contains(config.read_only_paths, "/proc/sys"),
          "a run gets nothing of the host's");
}

void check_process(const plan::AcceptedPlan& plan) {
  const spec::Process& process = plan.process();
  const spec::Capabilities held = process.capabilities.value();
  const spec::CapabilitySet all =
      held.bounding | held.effective | held.permitted | held.inheritable | held.ambient;
  require(process.no_new_privileges && (all & ~plan::default_capabilities()) == 0,
          "a process has no more than the default capabilities");
  for (const std::string& entry : process.env) {
    const std::string name = entry.substr(0, entry.find('='));
    require(plan.template_name != "coder" || name.starts_with("TASK_") || entry == "FIXED=1" ||
                sys::contains(sys::split("PATH HOME CI NO_COLOR TERM", ' '), name),
            "only the template's variables pass", entry);
  }
  const json::Document saved("rules", json::dump(json::encode(plan.process_rules)));
  require(json::encode(json::decode<plan::ProcessRules>(saved.root())) == saved.value(),
          "the rules for exec read as they are written");
}

void check_judgement(const json::Document& document, const spec::Config& config) {
  Problems problems;
  const auto plan = plan::judge(site(), document, config, problems);
  require_explained(problems);
  require((plan != nullptr) == (problems.count() == 0), "a config is accepted or refused");
  if (plan) {
    reach("a plan");
    check_isolation(*plan);
    check_process(*plan);
    return;
  }
  // The fuzzer learns the directory's name from comparisons, and may quote it.
  const std::string told = problems.all().front().public_message();
  require(told.find(scratch()) == std::string::npos ||
              json::dump(document.value()).find(scratch()) != std::string::npos,
          "a receipt is told no host path", told);
  require_round_trip(json::encode(plan::describe_refused_plan(site(), document)));
}

}  // namespace

void fuzz_config(std::string_view input) {
  site();
  const auto document = try_parse(input);
  spec::Config config;
  if (!document || !succeeds([&] { config = parse_confined(*document); })) {
    return;
  }
  if (!plan::is_sandbox(config) && !plan::asks_for_no_plan(config)) {
    check_judgement(*document, config);
    return;
  }
  make_steps(config);
  check_cgroup(config);
  if (config.seccomp) {
    check_seccomp(*config.seccomp);
  }
}

}  // namespace runwax::fuzz
