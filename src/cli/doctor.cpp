#include <dlfcn.h>
#include <sys/auxv.h>

#include <cstdlib>

#include "host_checks.hpp"
#include "named_signer.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/git/program.hpp"
#include "runwax/policy/policy.hpp"
#include "runwax/receipt/events.hpp"
#include "runwax/receipt/journal.hpp"
#include "runwax/site/directories.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/install.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

// Nothing here asks whether a control should work. It runs a plan that wants them all, under a key
// and a journal that it throws away, and reads the start receipt.
namespace runwax::cli {
namespace {

struct Diagnosis {
  std::string name;
  bool available = false;
  bool essential = false;  // a plan of the starter policy cannot run without it
  std::string detail;      // the mechanism, or how to get it
};

constexpr std::string_view kTrialPolicy = R"({{
  "version": 1, "data_dir": {data},
  "paths": {{"input": {{"source": {input}, "target": "/input", "access": ["sealed"]}}}},
  "egress": {{"unused": ["doctor.invalid:443"]}},
  "templates": {{
    "all": {{"paths": ["input"],
            "limits": {{"idle": "1m", "cpu": "1m", "memory": "256MiB", "pids": 64}},
            "optional_controls": ["landlock", "limit.cpu", "limit.memory", "limit.pids"]}},
    "scratch": {{"paths": ["input"], "rootfs": "scratch", "optional_controls": ["landlock"]}},
    "egress": {{"paths": ["input"], "egress": ["unused"], "optional_controls": ["landlock"]}}
  }}
}})";

constexpr std::string_view kTrialConfig = R"({{
  "ociVersion": "1.0.2", "root": {{"path": "rootfs"}},
  "annotations": {{"io.runwax.plan": "{plan}", "io.runwax.grant.input": "sealed"{more}}},
  "process": {{"args": ["/program", "--version"], "cwd": "/", "user": {{"uid": 0, "gid": 0}}}},
  "linux": {{"namespaces": [{{"type": "pid"}}, {{"type": "mount"}}, {{"type": "ipc"}},
                           {{"type": "uts"}}]}}
}})";

struct Obstacle {
  const char* setting;  // beneath /proc/sys
  std::string_view value;
  bool spares_root;
  std::string remedy;
};

std::vector<Obstacle> obstacles() {
  return {
      {"user/max_user_namespaces", "0", false, "sysctl user.max_user_namespaces=15000"},
      {"kernel/yama/ptrace_scope", "3", false, "boot with kernel.yama.ptrace_scope at 2 or less"},
      {"kernel/unprivileged_userns_clone", "0", true, "sysctl kernel.unprivileged_userns_clone=1"},
      {"kernel/apparmor_restrict_unprivileged_userns", "1", true,
       fmt::format("run under podman, or load runwax's AppArmor profile: sudo cp -R {} /etc && "
                   "sudo apparmor_parser --replace /etc/apparmor.d/runwax",
                   sys::shell_word(sys::share_path("runwax/apparmor.d")))},
  };
}

// The dynamic loader is a program that needs no other file.
std::string loader_path() {
  Dl_info found{};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives the address as a number.
  if (::dladdr(reinterpret_cast<void*>(::getauxval(AT_BASE)), &found) == 0) {
    sys::fail("find the dynamic loader");
  }
  return found.dli_fname;
}

class Trial {
 public:
  explicit Trial(bool systemd_cgroup) : systemd_cgroup_(systemd_cgroup) {
    const char* moved = std::getenv("TMPDIR");
    top_ = sys::join_path(sys::absolute_path(moved != nullptr ? moved : "/var/tmp"),
                          "runwax-doctor-XXXXXX");
    if (::mkdtemp(top_.data()) == nullptr) {
      sys::fail_with(errno, "make {}", top_);
    }
  }
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() {
    try {
      sys::remove_tree(AT_FDCWD, top_);
    } catch (const sys::Error&) {
      return;  // the verdict stands
    }
  }

  void prepare() const {
    sys::make_directories(path("bundle/rootfs"), 0755);
    sys::make_directories(path("input"), 0755);
    sys::create_file(AT_FDCWD, path("bundle/rootfs/program"),
                     sys::read_file(AT_FDCWD, loader_path()), 0755);
    call({"setup", "--within", path("input"), "--data", path("data")});
    sys::replace_file(AT_FDCWD, path("config/policy.json"),
                      fmt::format(kTrialPolicy, fmt::arg("data", json::dump(path("data"))),
                                  fmt::arg("input", json::dump(path("input")))),
                      0600);
  }

  // Gives the start receipt's `controls`.
  [[nodiscard]] json::Keyed<receipt::Control> run(std::string_view plan) const {
    const char* more = plan == "egress" ? R"(, "io.runwax.plan.egress": "unused")" : "";
    sys::replace_file(AT_FDCWD, path("bundle/config.json"),
                      fmt::format(kTrialConfig, fmt::arg("plan", plan), fmt::arg("more", more)),
                      0600);
    call({"run", "--bundle", path("bundle"), std::string(sys::base_name(top_))});
    const auto data = site::open_data_directory(path("data"));
    const receipt::Snapshot journal(data);
    json::Keyed<receipt::Control> controls;
    receipt::ReceiptStream receipts = journal.from(0);
    while (const auto one = receipts.next()) {
      controls =
          one->event == receipt::Event::kStart ? one->read<receipt::Exec>().controls : controls;
    }
    return controls;
  }

 private:
  [[nodiscard]] std::string path(std::string_view name) const { return sys::join_path(top_, name); }

  void call(const std::vector<std::string>& words) const {
    sys::Command command{sys::runtime_path(),
                         {"runwax", "--config", path("config"), "--root", path("state")}};
    if (systemd_cgroup_) {
      command.arguments.emplace_back("--systemd-cgroup");
    }
    command.arguments.insert(command.arguments.end(), words.begin(), words.end());
    if (const sys::CommandResult result = sys::run_command(command); !result.success()) {
      sys::fail("{}", result.output.empty() ? result.describe_failure() : sys::trim(result.output));
    }
  }

  std::string top_;
  bool systemd_cgroup_;
};

std::string known_remedies() {
  std::string remedies;
  for (const Obstacle& obstacle : obstacles()) {
    const auto value = sys::try_read_file(AT_FDCWD, sys::join_path("/proc/sys", obstacle.setting));
    if (value && sys::trim(*value) == obstacle.value &&
        !(obstacle.spares_root && sys::is_host_root())) {
      remedies += fmt::format("; {} is {}: {}", obstacle.setting, obstacle.value, obstacle.remedy);
    }
  }
  return remedies;
}

std::string how_to_get(std::string_view control) {
  if (control == "landlock") {
    return "needs Linux 5.19 or later, with landlock in the lsm= boot parameter";
  }
  if (sys::is_host_root()) {
    return "needs its cgroup controller; memory also needs swap accounting (swapaccount=1)";
  }
  return way_to_user_manager().value_or(
      "a user needs cgroup v2, and a systemd session that delegates cpu, memory and pids");
}

Diagnosis diagnose_extra(const Trial& trial, std::string_view plan, const char* name,
                         const char* mechanism) {
  try {
    static_cast<void>(trial.run(plan));
    return {name, true, false, mechanism};
  } catch (const sys::Error& error) {
    return {name, false, false, error.what()};
  }
}

void diagnose_controls(const Globals& globals, std::vector<Diagnosis>& found) {
  const Trial trial(globals.systemd_cgroup || has_user_manager());
  try {
    trial.prepare();
    for (const auto& [name, control] : trial.run("all")) {
      found.push_back({name, control.achieved, control.required || name == "landlock",
                       control.achieved ? control.mechanism : how_to_get(name)});
    }
  } catch (const sys::Error& error) {
    found.push_back({"planned_run", false, true, error.what() + known_remedies()});
    return;
  }
  found.push_back(diagnose_extra(trial, "scratch", "rootfs.scratch", "overlayfs"));
  found.push_back(diagnose_extra(trial, "egress", "egress", "a relay, and nftables with NAT"));
}

Diagnosis diagnose_site(const Globals& globals) {
  try {
    const auto site = site::Site::open(globals.config_dir(), globals.state_root);
    policy::parse_policy(site.policy_document);
    prove_signing(site);
    return {"setup", true, false, site.config.path()};
  } catch (const sys::Error& error) {
    return {"setup", false, false, error.what()};
  }
}

}  // namespace

int doctor_verb(const Globals& globals, Arguments& arguments) {
  bool as_json = false;
  arguments.flag("--json", as_json, "print JSON");
  arguments.describe(
      "Says how to get each control that is missing. Exits with 1 if this host cannot run a plan "
      "of the starter policy.");
  arguments.example("After installing runwax", "runwax doctor");
  arguments.parse();

  // A trial must not pass for the main process of the service that calls us.
  ::unsetenv("NOTIFY_SOCKET");  // NOLINT(concurrency-mt-unsafe): there is no other thread
  std::vector<Diagnosis> found;
  diagnose_controls(globals, found);
  if (const auto lingering = find_lingering()) {
    found.push_back({"linger", lingering->available, false, lingering->detail});
  }
  found.push_back(diagnose_site(globals));
  const auto git = git::find_git();
  found.push_back({"git", git.has_value(), false,
                   git.value_or("install it to grant a directory of a repository")});
  const HooksFile hooks = find_hooks_file();
  found.push_back({"hooks_file", hooks.available, false, hooks.detail});

  bool ok = true;
  json::Value checks = json::object();
  std::vector<std::vector<std::string>> rows;
  for (const Diagnosis& one : found) {
    ok = ok && (one.available || !one.essential);
    checks.add(one.name, json::object({{"available", one.available},
                                       {"essential", one.essential},
                                       {"detail", one.detail}}));
    rows.push_back(
        {one.available ? "ok" : (one.essential ? "FAILED" : "missing"), one.name, one.detail});
  }
  if (as_json) {
    print_json(json::object({{"ok", ok}, {"checks", checks}}));
  } else {
    print_table(rows);
  }
  return ok ? 0 : 1;
}

}  // namespace runwax::cli
