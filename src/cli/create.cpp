#include <algorithm>
#include <cstdlib>

#include "process_flags.hpp"
#include "runwax/cli/plan_requirement.hpp"
#include "runwax/cli/plan_support.hpp"
#include "runwax/cli/runtime_verbs.hpp"
#include "runwax/runtime/sealed_binary.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int activated_sockets() {
  return sys::parse_number<pid_t>(variable("LISTEN_PID")) == ::getpid()
             ? sys::parse_number<uint16_t>(variable("LISTEN_FDS")).value_or(0)
             : 0;
}

// A shortcut that saves a planned run one start of this program. Either answer is safe.
bool seems_planned(const std::string& bundle) {
  const std::string path = sys::join_path(bundle, "config.json");
  const auto status = sys::try_stat(AT_FDCWD, path);
  return status && S_ISREG(status->st_mode) &&
         static_cast<size_t>(status->st_size) <= json::kMaxDocumentBytes &&
         sys::read_file(AT_FDCWD, path).find("\"io.runwax.plan\"") != std::string::npos;
}

}  // namespace

bool mentions_plan(const json::Document& config) {
  const std::vector<std::string>& keys = config.value()["annotations"].keys();
  return std::any_of(keys.begin(), keys.end(), [](const std::string& key) {
    return (sys::lower_case(sys::trim(key)) + ".").starts_with("io.runwax.");
  });
}

runtime::CreateOptions CreateFlags::options(const Globals& globals, bool foreground) const {
  return {.state_root = globals.state_root,
          .id = id,
          .process = process.options(foreground, activated_sockets()),
          .notify_socket = variable("NOTIFY_SOCKET"),
          .systemd_cgroup = globals.systemd_cgroup,
          .no_cgroup = globals.no_cgroup,
          .rootless = globals.rootless.value_or(!sys::is_host_root()),
          .no_pivot = no_pivot,
          .no_new_keyring = no_new_keyring};
}

runtime::Created create_container(const Globals& globals, const CreateFlags& flags,
                                  std::optional<runtime::Foreground>* foreground) {
  runtime::CreateOptions options = flags.options(globals, foreground != nullptr);
  const std::string bundle = sys::absolute_path(flags.bundle);
  if (globals.plan_support == nullptr && seems_planned(bundle)) {
    hand_over(globals);
  }
  runtime::ensure_sealed(globals.command_line);
  const json::Document document = spec::read_config(bundle);
  const std::string config_dir = globals.config_dir();
  const PlanSupport* plans = mentions_plan(document) || policy_requires_plan(config_dir)
                                 ? &require_plan_support(globals)
                                 : nullptr;

  const bool terminal = document.root()["process"]["terminal"].boolean_or(false);
  check_terminal(options.process, terminal);
  if (foreground != nullptr) {
    options.process.stdio = foreground->emplace(!flags.no_subreaper, terminal).stdio();
  }
  if (plans != nullptr) {
    return plans->create(config_dir, options, bundle, document);
  }
  runtime::Creation creation(std::move(options), document, spec::parse_config(document, bundle));
  creation.build();
  return creation.commit();
}

int create_verb(const Globals& globals, Arguments& arguments) {
  CreateFlags flags;
  flags.declare(arguments);
  arguments.parse();
  create_container(globals, flags, nullptr);
  return 0;
}

}  // namespace runwax::cli
