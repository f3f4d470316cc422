#include "runwax/cli/dispatch.hpp"

#include <fcntl.h>

#include <algorithm>
#include <csignal>

#include "runwax/build_info.hpp"
#include "runwax/cli/plan_support.hpp"
#include "runwax/runtime/sealed_binary.hpp"
#include "runwax/spec/config.hpp"
#include "runwax/state/directories.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

constexpr int kWrongCall = 2;

struct GlobalFlags {
  std::string root;
  std::string config;
  std::string log;
  std::string log_format = "text";
  std::string rootless = "auto";
  std::string criu;
  std::string cgroup_manager;
  bool debug = false;
  bool systemd_cgroup = false;
  bool version = false;
  std::vector<std::string> rest;
};

// A descriptor that we open must never be taken for stdin, stdout or stderr.
void fill_closed_stdio() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) {
      sys::check(::open("/dev/null", O_RDWR), "open /dev/null");
    }
  }
}

GlobalFlags parse_global_flags(const std::vector<std::string>& words) {
  GlobalFlags flags;
  Arguments arguments("runwax", "an OCI runtime that can sign receipts of what it enforced", words);
  arguments.option("--root DIR", flags.root, "directory of the state of containers");
  arguments.option("--config DIR", flags.config, "directory of the policy and the signing key");
  arguments.option("--log FILE", flags.log, "file that messages are added to");
  arguments.option("--log-format text|json", flags.log_format, "text by default");
  arguments.flag("--debug", flags.debug, "log more");
  arguments.flag("--systemd-cgroup", flags.systemd_cgroup, "let systemd make the cgroups");
  arguments.option("--cgroup-manager cgroupfs|systemd|disabled", flags.cgroup_manager,
                   "who makes the cgroups, if anyone");
  arguments.option("--rootless true|false|auto", flags.rootless,
                   "whether to go on without cgroups");
  arguments.option("--criu FILE", flags.criu, "the CRIU program, for checkpoint and restore");
  arguments.flag("-v,--version", flags.version, "print the version");
  arguments.remainder("VERB [ARGUMENT]...", flags.rest);
  arguments.parse();
  return flags;
}

// Go's words for true and false.
std::optional<bool> parse_rootless(const std::string& given) {
  const std::string word = sys::lower_case(given);
  const bool yes = word == "true" || word == "t" || word == "1";
  if (yes || word == "false" || word == "f" || word == "0") {
    return yes;
  }
  if (!word.empty() && word != "auto") {
    throw UsageError(fmt::format("invalid --rootless {}; use true, false or auto", given));
  }
  return std::nullopt;
}

// crun's flag. It wins, since engines put the user's flags after their own --systemd-cgroup.
std::string chosen_cgroup_manager(const GlobalFlags& flags) {
  const std::string& named = flags.cgroup_manager;
  if (named.empty()) {
    return flags.systemd_cgroup ? "systemd" : "cgroupfs";
  }
  if (named != "cgroupfs" && named != "systemd" && named != "disabled") {
    throw UsageError(
        fmt::format("invalid --cgroup-manager {}; use cgroupfs, systemd or disabled", named));
  }
  return named;
}

Globals apply_global_flags(const GlobalFlags& flags, std::vector<std::string> command_line) {
  if (!flags.log_format.empty() && flags.log_format != "text" && flags.log_format != "json") {
    throw UsageError(fmt::format("invalid --log-format {}; use text or json", flags.log_format));
  }
  sys::configure_log({flags.log.empty() ? "" : sys::absolute_path(flags.log),
                      flags.log_format == "json" ? sys::LogFormat::kJson : sys::LogFormat::kText,
                      flags.debug});
  const std::string manager = chosen_cgroup_manager(flags);
  return {.state_root =
              flags.root.empty() ? state::default_state_root() : sys::absolute_path(flags.root),
          .given_config_dir = flags.config.empty() ? "" : sys::absolute_path(flags.config),
          .criu = flags.criu,
          .systemd_cgroup = manager == "systemd",
          .no_cgroup = manager == "disabled",
          .rootless = parse_rootless(flags.rootless),
          .command_line = std::move(command_line)};
}

// Takes the verb's one or two words off the front.
const Verb* take_verb(std::span<const Verb> verbs, std::vector<std::string>& words) {
  const std::string two_words = words.size() > 1 ? words[0] + " " + words[1] : "";
  for (const Verb& verb : verbs) {
    if (!words.empty() && (verb.name == words[0] || verb.name == two_words)) {
      words.erase(words.begin(), words.begin() + (verb.name == two_words ? 2 : 1));
      return &verb;
    }
  }
  return nullptr;
}

// The verbs that begin with this word, and the first example of each.
Usage family_usage(std::span<const Verb> verbs, const Globals& globals, const std::string& word) {
  Usage family{.command = "runwax " + word, .remainder = "VERB [ARGUMENT]..."};
  for (const Verb& verb : verbs) {
    if (verb.name.starts_with(word + " ")) {
      family.verbs.push_back(
          {std::string(verb.name.substr(word.size() + 1)), std::string(verb.summary)});
      if (const Usage usage = usage_of(verb, globals); !usage.examples.empty()) {
        family.examples.push_back(usage.examples.front());
      }
    }
  }
  return family;
}

int report_missing_verb(std::span<const Verb> verbs, const Globals& globals,
                        const std::vector<std::string>& words) {
  if (words.empty() || words[0] == "help" || words[0] == "h") {
    throw HelpWanted{program_usage(verbs)};
  }
  const Usage family = family_usage(verbs, globals, words[0]);
  if (!family.verbs.empty() && words.size() == 2 && (words[1] == "--help" || words[1] == "-h")) {
    throw HelpWanted{family};
  }
  sys::log_error(
      family.verbs.empty()
          ? fmt::format("unknown verb \"{}\"; see 'runwax --help'", words[0])
          : fmt::format("\"{0}\" needs one of its verbs; see 'runwax {0} --help'", words[0]));
  return kWrongCall;
}

int call_verb(const Verb& verb, const Globals& globals, std::vector<std::string> words) {
  if (!verb.for_engines) {
    sys::use_plain_warnings();
  }
  try {
    Arguments arguments(fmt::format("runwax {}", verb.name), std::string(verb.summary),
                        std::move(words));
    return verb.run(globals, arguments);
  } catch (const UsageError& error) {
    sys::log_error(error.what());
    return verb.usage_code;
  } catch (const std::exception& error) {
    sys::log_error(error.what());
    return verb.failure_code;
  }
}

int dispatch_words(std::vector<std::string> command_line, std::span<const Verb> own_verbs,
                   const PlanSupport* plan_support) {
  fill_closed_stdio();
  // An inherited SIG_IGN would have the kernel discard our children's exit statuses.
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  runtime::recognise_sealed_start();
  std::vector<std::string> words(command_line.begin() + 1, command_line.end());
  // Only the program that has every verb can list them.
  const auto asks_help = std::find_if(words.begin(), words.end(), [&](const std::string& word) {
    return word == "--help" || word == "-h" ||
           std::any_of(own_verbs.begin(), own_verbs.end(), [&](const Verb& verb) {
             return verb.name.substr(0, verb.name.find(' ')) == word;
           });
  });
  if (asks_help != words.end() && asks_help->starts_with('-')) {
    *asks_help = "help";
  }
  GlobalFlags flags = parse_global_flags(words);
  if (flags.version) {
    print(fmt::format("runwax version {}\ncommit: {}\nspec: {}\n", kVersion, kCommit,
                      spec::kOciVersion));
    return 0;
  }
  Globals globals = apply_global_flags(flags, std::move(command_line));
  globals.plan_support = plan_support;
  if (flags.rest.size() > 1 && flags.rest[0] == "help") {
    flags.rest.erase(flags.rest.begin());
    flags.rest.emplace_back("--help");
  }
  if (const Verb* verb = take_verb(own_verbs, flags.rest)) {
    sys::log_debug(fmt::format("runwax {}: {}", kVersion, verb->name));
    return call_verb(*verb, globals, std::move(flags.rest));
  }
  if (plan_support == nullptr) {
    hand_over(globals);
  }
  return report_missing_verb(own_verbs, globals, flags.rest);
}

}  // namespace

std::string Globals::config_dir() const {
  return given_config_dir.empty() ? state::default_config_dir() : given_config_dir;
}

Usage program_usage(std::span<const Verb> verbs) {
  Usage usage;
  try {
    parse_global_flags({"--help"});
  } catch (const HelpWanted& wanted) {
    usage = wanted.usage;
  }
  for (const Verb& verb : verbs) {
    if (!verb.summary.empty()) {
      usage.verbs.push_back({std::string(verb.name), std::string(verb.summary)});
    }
  }
  usage.description =
      "`runwax VERB --help` lists a verb's own flags. Those below come before the verb.";
  usage.examples = {{"Run an agent on a copy of this directory, then review and take its changes",
                     "runwax agent claude \"fix the failing test\"\n"
                     "runwax diff last\n"
                     "runwax apply last"}};
  return usage;
}

Usage usage_of(const Verb& verb, const Globals& globals) {
  Arguments arguments(fmt::format("runwax {}", verb.name), std::string(verb.summary), {"--help"});
  try {
    verb.run(globals, arguments);
  } catch (const HelpWanted& wanted) {
    return wanted.usage;
  }
  sys::fail("{} has no --help", verb.name);
}

int dispatch(std::span<char*> argv, std::span<const Verb> own_verbs,
             const PlanSupport* plan_support) {
  try {
    try {
      return argv.empty() ? kWrongCall
                          : dispatch_words({argv.begin(), argv.end()}, own_verbs, plan_support);
    } catch (const HelpWanted& wanted) {
      print(format_help(wanted.usage));
      return 0;
    }
  } catch (const std::exception& error) {
    sys::log_error(error.what());
    return 1;
  }
}

}  // namespace runwax::cli
