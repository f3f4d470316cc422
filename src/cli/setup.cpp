#include <algorithm>
#include <cstdlib>

#include "first_setup.hpp"
#include "host_checks.hpp"
#include "job_key.hpp"
#include "named_signer.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/policy/policy.hpp"
#include "runwax/policy/starter.hpp"
#include "runwax/receipt/journal.hpp"
#include "runwax/receipt/key_files.hpp"
#include "runwax/site/directories.hpp"
#include "runwax/state/directories.hpp"
#include "runwax/sys/install.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/time.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::cli {
namespace {

struct SetupFlags {
  std::optional<std::string> within;
  std::optional<std::string> data;
  std::optional<std::string> key;
  std::optional<std::string> token_command;
  bool json = false;
};

struct SetupItem {
  std::string name;
  std::string path;
  bool made = false;
};

SetupFlags parse_setup_flags(Arguments& arguments) {
  SetupFlags flags;
  arguments.option("--within DIR", flags.within,
                   "directory whose projects may be granted (default: the current one)");
  arguments.option("--data DIR", flags.data, "directory for the journal");
  arguments.option("--key FILE", flags.key,
                   "Ed25519 private key in PEM, to use instead of a new one");
  arguments.option("--oidc-token-from COMMAND", flags.token_command,
                   "make the key that of one CI job: run COMMAND with sh, and store the OIDC token "
                   "that it prints for $RUNWAX_AUDIENCE. Repeat the call for a fresh token");
  arguments.flag("--json", flags.json, "print JSON");
  arguments.describe(
      "Makes what is missing, and overwrites nothing. Without --config, it also makes the name "
      "runwax known to podman. It says so if podman's hooks file is missing.");
  arguments.example("Let plans be granted the projects under ~/src", "runwax setup --within ~/src");
  arguments.parse();
  if (flags.within == "" || flags.data == "" || flags.key == "") {
    throw UsageError("--within, --data and --key each need a path that is not empty");
  }
  if (flags.token_command && sys::trim(*flags.token_command).empty()) {
    throw UsageError("--oidc-token-from needs a command that is not empty");
  }
  return flags;
}

std::string project_directory(const SetupFlags& flags) {
  const std::string given = flags.within.value_or(".");
  sys::with_context("--within needs a directory",
                    [&] { sys::open_file(AT_FDCWD, given, O_PATH | O_DIRECTORY); });
  return sys::real_path(given);
}

json::Document draft_policy(const Globals& globals, const SetupFlags& flags,
                            const std::string& within) {
  return {sys::join_path(globals.config_dir(), site::kPolicyFile),
          policy::starter_policy(
              within, flags.data ? sys::absolute_path(*flags.data) : state::default_data_dir(),
              globals.config_dir(), survey_capacity(globals.systemd_cgroup)),
          json::Comments::kAllowed};
}

void warn_of_unused_flags(const SetupFlags& flags, const json::Document& kept) {
  if (flags.data && sys::absolute_path(*flags.data) != site::data_dir_of(kept)) {
    sys::log_warning("--data was not applied, since there is a policy; edit its data_dir");
  }
  const auto paths = policy::parse_policy(kept).paths;
  if (flags.within && std::none_of(paths.begin(), paths.end(), [&](const auto& entry) {
        return entry.second.host_path == project_directory(flags);
      })) {
    sys::log_warning("--within was not applied, since there is a policy; edit its paths");
  }
}

constexpr std::string_view kPodmanDropIn = R"([engine]
# Makes `podman run --cgroups=disabled` work. podman's own list has the first two.
runtime_supports_nocgroup = ["crun", "krun", "runwax"]

# Makes `podman --runtime=runwax` work.
[engine.runtimes]
runwax = [{}]
)";

// podman looks a runtime's name up in its configuration, not on PATH.
std::string podman_drop_in_path() {
  std::string base = "/etc";
  if (!sys::path_within(state::default_config_dir(), base)) {
    const char* moved = std::getenv("XDG_CONFIG_HOME");
    base = moved != nullptr && moved[0] == '/' ? moved
                                               : sys::join_path(state::home_directory(), ".config");
  }
  return sys::join_path(base, "containers/containers.conf.d/50-runwax.conf");
}

SetupItem make_known_to_podman() {
  const std::string path = podman_drop_in_path();
  const std::string program = json::dump(sys::runtime_path());  // a TOML string too
  if (const auto text = sys::try_read_file(AT_FDCWD, path)) {
    if (text->find(program) == std::string::npos) {
      sys::log_warning(
          fmt::format("{} does not name {}; to use this runwax, remove that file and "
                      "run `runwax setup` again",
                      path, program));
    }
    return {"podman", path, false};
  }
  sys::make_directories(sys::parent_path(path), 0755);
  sys::replace_file(AT_FDCWD, path, fmt::format(kPodmanDropIn, program), 0644);
  return {"podman", path, true};
}

void print_setup_json(const std::vector<SetupItem>& items, const receipt::PublicKey& key) {
  json::Value report = json::object();
  for (const SetupItem& item : items) {
    report.set(item.name, json::object({{"path", item.path}, {"made", item.made}}));
  }
  report.set("fingerprint", key.fingerprint().text());
  const HooksFile hooks = find_hooks_file();
  report.set("hooks_file",
             json::object({{"available", hooks.available}, {"detail", hooks.detail}}));
  print_json(report);
}

void print_setup(const std::vector<SetupItem>& items) {
  std::vector<std::vector<std::string>> rows;
  for (SetupItem item : items) {
    std::replace(item.name.begin(), item.name.end(), '_', ' ');
    rows.push_back({item.made ? "made" : "kept", item.name, item.path});
  }
  if (const HooksFile hooks = find_hooks_file(); !hooks.available) {
    rows.push_back({"missing", "hooks file", hooks.detail});
  }
  print_table(rows);
}

void print_first_run(const Globals& globals, const std::string& within) {
  const bool moved = !globals.given_config_dir.empty();
  const auto word = [](const std::string& text) { return sys::printable(sys::shell_word(text)); };
  const std::string config = word(globals.given_config_dir);
  print(fmt::format(
      "\nTry it in a project at or beneath {}:\n"
      "  podman --runtime={} run --rm \\\n"
      "    -v \"$PWD:/workspace:ro\" -w /workspace \\\n"
      "    --annotation io.runwax.plan=default --annotation io.runwax.grant.workspace=sealed \\\n"
      "    IMAGE ls\n"
      "  runwax {}receipt show last\n",
      sys::printable(within),
      moved ? fmt::format("{} --runtime-flag config={}", word(sys::runtime_path()), config)
            : "runwax",
      moved ? fmt::format("--config {} ", config) : ""));
}

struct SetupResult {
  std::vector<SetupItem> items;  // the policy first
  receipt::PublicKey key;
  std::optional<oidc::JobToken> token;
};

SetupResult set_up(const Globals& globals, const SetupFlags& flags, const std::string& within) {
  const std::string config_dir = globals.config_dir();
  const std::string policy_path = sys::join_path(config_dir, site::kPolicyFile);

  // Whatever can be found wrong is found before anything is made.
  const bool is_new = !sys::try_stat(AT_FDCWD, policy_path);
  const json::Document document =
      is_new ? draft_policy(globals, flags, within)
             : site::read_policy_file(site::PrivateDirectory::open(config_dir));
  const std::string data_dir = site::data_dir_of(document);
  site::require_separate(config_dir, data_dir, globals.state_root);
  warn_of_unused_flags(flags, document);
  if (flags.token_command && flags.key) {
    require_fresh_key_file(*flags.key);
  }

  const site::Directories directories{site::PrivateDirectory::ensure(config_dir),
                                      site::ensure_data_directory(data_dir)};
  receipt::Signer signer;
  const auto named =
      is_new ? std::nullopt : trusted_signer(site::Site::open(config_dir, globals.state_root));
  if (flags.token_command) {
    require_key_of_job(directories, named.has_value());
  }
  const receipt::KeySetup key =
      receipt::set_up_key(directories, signer, named, flags.key.value_or(""));
  const bool made_journal = receipt::start_journal(directories.data);
  // Before the policy is written, so that another --data can still be given.
  receipt::prove_signing(directories, signer, named);
  if (is_new) {
    sys::replace_file(AT_FDCWD, policy_path, document.text(), 0600, sys::Durability::kSynced);
  }

  std::vector<SetupItem> items{
      {"policy", policy_path, is_new},
      {named ? "signer" : "signing_key",
       sys::join_path(config_dir, named ? receipt::kOutsideSignerFile : receipt::kSigningKeyFile),
       key.made_signing_key},
      {"public_key", sys::join_path(config_dir, receipt::kPublicKeyFile), key.made_public_key},
      {"data", data_dir, made_journal}};
  if (globals.given_config_dir.empty()) {
    items.push_back(make_known_to_podman());
  }
  if (!flags.token_command) {
    return {items, key.key};
  }
  items.push_back({"token", sys::join_path(config_dir, oidc::kJobTokenFile), true});
  return {items, key.key, fetch_job_token(directories.config, key.key, *flags.token_command)};
}

}  // namespace

void set_up_quietly(const Globals& globals, const std::string& within) {
  set_up(globals, {}, within);
}

json::Document draft_starter(const Globals& globals, const std::string& within) {
  return draft_policy(globals, {}, within);
}

int setup_verb(const Globals& globals, Arguments& arguments) {
  const SetupFlags flags = parse_setup_flags(arguments);
  const std::string within = project_directory(flags);
  const auto [items, key, token] = set_up(globals, flags, within);
  if (flags.json) {
    print_setup_json(items, key);
    return 0;
  }
  print_setup(items);
  if (token) {
    print(fmt::format(
        "\nRuns may start until {:.19}Z. Their receipts publish the token, which vouches for the\n"
        "key for good, so destroy every copy of the key when the job ends.\n",
        sys::format_time(token->ends)));
  } else if (items.front().made) {
    print_first_run(globals, within);
  }
  return 0;
}

}  // namespace runwax::cli
