#include "runwax/agent/engine.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>

#include "runwax/sys/error.hpp"
#include "runwax/sys/install.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::agent {
namespace {

// podman fills a variable of an image that has no value, or is a pattern, from its own environment.
// So for a container it gets only what it needs, and none of the user's keys.
constexpr std::string_view kEngineVariables =
    "PATH HOME USER LOGNAME LANG LC_* TERM TMPDIR XDG_* DBUS_SESSION_BUS_ADDRESS CONTAINERS_* "
    "STORAGE_DRIVER STORAGE_OPTS DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH "
    "DOCKER_TLS_VERIFY PODMAN_IGNORE_CGROUPSV1_WARNING";
constexpr int kFirstDockerWithAnnotations = 24;
constexpr size_t kMostBytesOfLine = 300;

std::vector<std::string> environment_without_keys() {
  std::vector<std::string> kept;
  const std::vector<std::string> patterns = sys::words(kEngineVariables);
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable(*entry);
    const std::string name(variable.substr(0, variable.find('=')));
    if (std::ranges::any_of(patterns, [&](const std::string& pattern) {
          return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
        })) {
      kept.emplace_back(variable);
    }
  }
  return kept;
}

std::string csv_field(std::string_view text) {
  std::string field = "\"";
  for (const char letter : text) {
    field.append(letter == '"' ? 2 : 1, letter);
  }
  return field + '"';
}

std::string mount_flag(const Container& container) {
  if ((container.project + container.target).find(':') == std::string::npos) {
    return fmt::format("--volume={}:{}:ro", container.project, container.target);
  }
  return fmt::format("--mount=type=bind,{},{},ro=true", csv_field("source=" + container.project),
                     csv_field("target=" + container.target));
}

void add_input_flags(Input input, std::vector<std::string>& words) {
  if (input != Input::kNone) {
    words.emplace_back("--interactive");
  }
  if (input != Input::kTerminal) {
    return;
  }
  words.emplace_back("--tty");
  // An image knows few terminals by name, and the engines' own choice has only eight colours.
  words.emplace_back("--env=TERM=xterm-256color");
  if (const char* colours = std::getenv("COLORTERM")) {
    words.push_back(fmt::format("--env=COLORTERM={}", colours));
  }
}

}  // namespace

Engine::Engine(const std::optional<std::string>& name, std::string given_config_dir)
    : name_(name.value_or(sys::find_program("podman") || !sys::find_program("docker") ? "podman"
                                                                                      : "docker")),
      path_(sys::find_program(name_).value_or("")),
      given_config_dir_(std::move(given_config_dir)) {
  if (path_.empty()) {
    sys::fail("{} on the PATH; install {}, as with `sudo apt install {}`",
              name ? name_ + " is not" : "neither podman nor Docker is", name_,
              is_docker() ? "docker.io" : "podman");
  }
  if (is_docker() && given_config_dir_.empty() && ::geteuid() != 0) {
    sys::fail(
        "Docker's runs are root's, with root's policy and keys; call this with sudo, or install "
        "podman, which needs none");
  }
}

sys::Command Engine::command(const std::vector<std::string>& words) const {
  sys::Command call{.path = path_, .arguments = {name_}};
  if (!is_docker()) {
    call.arguments.push_back("--runtime=" + sys::runtime_path());
    if (!given_config_dir_.empty()) {
      call.arguments.push_back("--runtime-flag=config=" + given_config_dir_);
    }
  }
  call.arguments.insert(call.arguments.end(), words.begin(), words.end());
  return call;
}

sys::Command Engine::run_command(const Container& container) const {
  // The plan brings the network. A log would keep the conversation after `drop`.
  std::vector<std::string> words =
      sys::words("run --rm --pull=never --network=none --log-driver=none --no-healthcheck");
  if (is_docker()) {
    words.emplace_back("--runtime=runwax");
  }
  if (!container.name.empty()) {
    words.push_back("--name=" + container.name);
  }
  add_input_flags(container.input, words);
  if (container.input != Input::kNone) {
    // The usual ones begin with Ctrl-P, which agents use. Docker cannot do without any.
    words.emplace_back(is_docker() ? "--detach-keys=ctrl-^,ctrl-^" : "--detach-keys=");
  }
  if (!container.keeps_entrypoint) {
    words.emplace_back("--entrypoint=");
  }
  words.push_back(mount_flag(container));
  words.push_back("--workdir=" + container.target);
  for (const auto& [key, value] : container.annotations) {
    const std::string pair = fmt::format("{}={}", key, value);
    // podman reads the flag as CSV, up to version 4.
    if (!is_docker() && pair.find_first_of("\"\r\n") != std::string::npos) {
      sys::fail("podman cannot pass {} on; leave quotes and line ends out", sys::quoted(pair));
    }
    words.push_back("--annotation=" + pair);
  }
  words.push_back(container.image);
  words.insert(words.end(), container.command.begin(), container.command.end());
  sys::Command call = command(words);
  call.environment = environment_without_keys();
  // conmon leaves a file named oom where it was started.
  call.directory = "/";
  return call;
}

Answer Engine::ask(const std::vector<std::string>& words) const {
  const sys::Fd answer = sys::make_memory_file();
  sys::Command call = command(words);
  call.environment = environment_without_keys();
  call.answer = answer.get();
  const sys::CommandResult result = sys::run_command(call);
  if (!result.success()) {
    return {.failure = telling_line(result.output)};
  }
  return {std::string(sys::trim(sys::read_file(AT_FDCWD, sys::fd_path(answer.get()))))};
}

void Engine::end_container(const std::string& name) const {
  static_cast<void>(ask({"stop", name}));
  static_cast<void>(ask({"rm", "--force", name}));
}

void Engine::require_working() const {
  const Answer info =
      ask({"info", is_docker() ? "--format={{.ServerVersion}} "
                                 "{{range $name, $_ := .Runtimes}}{{$name}} {{end}}"
                               : "--format={{.Version.Version}} {{.Store.GraphDriverName}}"});
  const std::vector<std::string> words = sys::words(info.text.value_or(""));
  if (words.empty()) {
    sys::fail("{0} does not work: {1}; mend that until `{0} info` succeeds", name_,
              info.text ? "its daemon does not answer" : info.failure);
  }
  const std::string& version = words.front();
  if (!is_docker()) {
    if (words.back() == "vfs") {
      sys::log_warning(
          "podman's store is vfs, so each run will first copy the whole image. To mend that on "
          "Debian 12, install containers-storage and run `podman system reset`, which removes all "
          "your images and containers");
    }
    return;
  }
  if (sys::parse_number<int>(version.substr(0, version.find('.'))) < kFirstDockerWithAnnotations) {
    sys::fail("Docker {} cannot pass a plan on; install Docker {} or later, or podman", version,
              kFirstDockerWithAnnotations);
  }
  if (!sys::contains(words, "runwax")) {
    sys::fail(
        "Docker does not know runwax; add the runtime of {} to /etc/docker/daemon.json, and run "
        "`systemctl reload docker`",
        sys::share_path("runwax/docker/daemon.json"));
  }
  // Otherwise the agent would run under another policy, with another key.
  const std::string flags = ask({"info", "--format={{json .Runtimes.runwax}}"}).text.value_or("");
  if (given_config_dir_.empty() ? flags.find("-config") != std::string::npos
                                : flags.find(given_config_dir_ + '"') == std::string::npos) {
    sys::fail(
        "Docker calls runwax with another config directory than this call has; give both the same "
        "--config, by \"runtimeArgs\" in /etc/docker/daemon.json");
  }
}

// The first error is the cause. Of a build's step, the engine's own says only that it has failed.
std::string telling_line(std::string_view output) {
  std::vector<std::string_view> lines = sys::split(sys::trim(output), '\n');
  const auto step_failed = std::ranges::find_if(lines, [](std::string_view line) {
    return line.find("building at STEP") != std::string_view::npos ||
           line.find("returned a non-zero code") != std::string_view::npos;
  });
  if (step_failed != lines.begin() && step_failed != lines.end() &&
      !sys::lower_case(step_failed[-1]).starts_with("step ")) {
    lines.erase(step_failed, lines.end());
  }
  const auto error = std::ranges::find_if(lines, [](std::string_view line) {
    const std::string start = sys::lower_case(sys::trim(line).substr(0, 16));
    return start.starts_with("error") || start.starts_with("npm err");
  });
  if (lines.empty()) {
    return "it gave no reason";
  }
  const std::string_view line = sys::trim(error == lines.end() ? lines.back() : *error);
  // An engine wraps each error in others, so the cause stands last.
  return line.size() <= kMostBytesOfLine
             ? std::string(line)
             : fmt::format("...{}", line.substr(line.size() - kMostBytesOfLine));
}

}  // namespace runwax::agent
