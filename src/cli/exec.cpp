#include "process_flags.hpp"
#include "runwax/cli/plan_support.hpp"
#include "runwax/cli/runtime_verbs.hpp"
#include "runwax/runtime/sealed_binary.hpp"
#include "runwax/spec/extensions.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

struct ExecFlags {
  ProcessFlags process;
  std::string process_file;
  std::string cwd;
  std::string user;
  std::string selinux_label;
  std::string apparmor_profile;
  std::vector<std::string> env;
  std::vector<std::string> groups;
  std::vector<std::string> capabilities;
  std::vector<std::string> cgroups;
  std::vector<std::string> rest;
  bool tty = false;
  bool detach = false;
  bool no_new_privileges = false;
  bool ignore_paused = false;

  void declare(Arguments& arguments) {
    process.declare(arguments);
    arguments.option("-p,--process FILE", process_file,
                     "file with the process, instead of a command and the flags for one");
    arguments.option("--cwd WORKDIR", cwd, "working directory in the container");
    arguments.option("-e,--env NAME=VALUE", env, "set a variable");
    arguments.flag("-t,--tty", tty, "give the process a terminal");
    arguments.option("-u,--user UID[:GID]", user, "run as this user");
    arguments.option("-g,--additional-gids GID", groups, "add a group");
    arguments.option("-c,--cap NAME", capabilities, "add a capability");
    arguments.option("--process-label LABEL", selinux_label, "SELinux label");
    arguments.option("--apparmor PROFILE", apparmor_profile, "AppArmor profile");
    arguments.flag("--no-new-privs", no_new_privileges, "set no-new-privileges");
    arguments.option("--cgroup CGROUP", cgroups,
                     "[CONTROLLER:]PATH of a cgroup beneath the container's");
    arguments.flag("-d,--detach", detach, "return once the process runs");
    arguments.flag("--ignore-paused", ignore_paused,
                   "wait for a paused container rather than fail");
    arguments.remainder("ID [COMMAND [ARGUMENT]...]", rest);
    arguments.describe("With --process, there is no COMMAND.");
  }
};

uint32_t id_from_flag(std::string_view flag, std::string_view text) {
  const auto id = sys::parse_number<uint32_t>(text);
  if (!id || *id == UINT32_MAX) {
    sys::fail("{}: \"{}\" is not a numeric id", flag, text);
  }
  return *id;
}

void apply_user_flags(const ExecFlags& flags, spec::User& user) {
  if (!flags.user.empty()) {
    const size_t colon = flags.user.find(':');
    user.uid = id_from_flag("--user", flags.user.substr(0, colon));
    if (colon != std::string::npos) {
      user.gid = id_from_flag("--user", flags.user.substr(colon + 1));
    }
  }
  for (const std::string& group : flags.groups) {
    user.additional_gids.push_back(id_from_flag("--additional-gids", group));
  }
}

// Never to the inheritable set, which a file's capabilities could draw on (CVE-2022-29162).
void add_capability(const std::string& name, spec::Process& process) {
  const auto number = spec::capability_number(name);
  if (!number) {
    sys::log_warning(fmt::format("--cap: ignoring unknown capability {}", name));
    return;
  }
  const spec::CapabilitySet bit = spec::CapabilitySet{1} << *number;
  spec::Capabilities sets = process.capabilities.value_or(spec::Capabilities{});
  sets.bounding |= bit;
  sets.effective |= bit;
  sets.permitted |= bit;
  sets.ambient |= bit & sets.inheritable;
  process.capabilities = sets;
}

spec::Process process_from_flags(const ExecFlags& flags, const spec::Config& config) {
  spec::Process process = config.process.value_or(spec::Process{});
  process.args.assign(flags.rest.begin() + 1, flags.rest.end());
  if (process.args.size() > 1 && process.args[0] == "--") {
    process.args.erase(process.args.begin());
  }
  if (process.args.empty()) {
    sys::fail("exec args cannot be empty; name a command, or pass --process");
  }
  if (!flags.cwd.empty() && !flags.cwd.starts_with('/')) {
    sys::fail("--cwd must be an absolute path");
  }
  for (const std::string& entry : flags.env) {
    if (entry.starts_with('=') || entry.find('=') == std::string::npos) {
      sys::fail("--env: invalid environment variable; write NAME=value");
    }
    process.env.push_back(entry);
  }
  const auto replace = [](std::string& setting, const std::string& flag) {
    setting = flag.empty() ? setting : flag;
  };
  replace(process.cwd, flags.cwd);
  replace(process.selinux_label, flags.selinux_label);
  replace(process.apparmor_profile, flags.apparmor_profile);
  process.terminal = flags.tty;
  process.no_new_privileges |= flags.no_new_privileges;
  if (!flags.groups.empty() && spec::is_switched_on(config, spec::kKeepGroupsKey)) {
    sys::fail("--additional-gids: the container has {}, so no group can be added",
              spec::kKeepGroupsKey);
  }
  apply_user_flags(flags, process.user);
  for (const std::string& name : flags.capabilities) {
    add_capability(name, process);
  }
  return process;
}

void require_joinable(const runtime::Container& container, bool ignore_paused) {
  const runtime::Status status = container.known_status();
  if (status == runtime::Status::kStopped || status == runtime::Status::kCreating) {
    sys::fail("cannot exec in a {} container", runtime::status_name(status));
  }
  if (status == runtime::Status::kPaused && !ignore_paused) {
    sys::fail("cannot exec in a paused container (use --ignore-paused to override)");
  }
}

}  // namespace

int exec_verb(const Globals& globals, Arguments& arguments) {
  ExecFlags flags;
  flags.declare(arguments);
  arguments.parse();
  if (flags.rest.empty()) {
    throw UsageError("ID is required; see 'runwax exec --help'");
  }
  runtime::ExecRequest request{.options = flags.process.options(!flags.detach, 0),
                               .cgroups = flags.cgroups};
  runtime::ensure_sealed(globals.command_line);
  const runtime::Container container = runtime::Container::open(globals.state_root, flags.rest[0]);
  const PlanSupport* plans =
      container.record().supervised ? &require_plan_support(globals) : nullptr;
  require_joinable(container, flags.ignore_paused);

  const spec::Config config = container.config();
  std::optional<json::Document> document;
  if (!flags.process_file.empty()) {
    document.emplace(flags.process_file, sys::read_file(AT_FDCWD, flags.process_file));
  }
  request.process =
      document ? spec::parse_process(document->root()) : process_from_flags(flags, config);
  runtime::inherit_settings(request.process, config);
  check_terminal(request.options, request.process.terminal);
  std::optional<runtime::Foreground> foreground;
  if (!flags.detach) {
    request.options.stdio = foreground.emplace(true, request.process.terminal).stdio();
  }

  const auto process = plans != nullptr
                           ? plans->exec(container, request, document)
                           : runtime::prepare_exec(container, config, request,
                                                   runtime::destination_of(container, config));
  if (foreground && process->terminal()) {
    runtime::Foreground::prepare_terminal(process->terminal().get());
  }
  process->announce(request.options, "setns");
  process->run_now(container.record().supervised);
  return foreground ? foreground->wait(process->pid(), std::move(process->terminal())) : 0;
}

}  // namespace runwax::cli
