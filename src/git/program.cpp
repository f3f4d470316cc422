#include "runwax/git/program.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <future>

#include "runwax/git/names.hpp"
#include "runwax/state/directories.hpp"
#include "runwax/state/users.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::git {
namespace {

constexpr size_t kMaxOutputBytes = size_t{256} << 20;
constexpr size_t kMaxComplaintBytes = 400;

// No hook or monitor is run, nothing is fetched or tidied, and no file is taken on trust.
constexpr std::string_view kSettings =
    "core.fsmonitor=false core.hooksPath=/dev/null core.untrackedCache=false core.ignoreStat=false "
    "core.checkStat=default core.trustctime=true core.packedGitLimit=256m "
    "core.packedGitWindowSize=32m gc.auto=0 "
    "maintenance.auto=false pack.writeReverseIndex=false safe.directory=*";
constexpr std::string_view kVariables =
    "LC_ALL=C GIT_OPTIONAL_LOCKS=0 GIT_TERMINAL_PROMPT=0 GIT_ALLOW_PROTOCOL= GIT_NO_LAZY_FETCH=1";

std::optional<std::string> variable_of_caller(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): one thread
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

std::string temporary_directory() {
  return variable_of_caller("TMPDIR").value_or(cell::kTemporaryDirectory);
}

Words existing(Words paths) {
  std::erase_if(paths, [](const std::string& path) { return ::access(path.c_str(), F_OK) != 0; });
  return paths;
}

Words variables_of(uid_t owner) {
  if (owner != ::geteuid() && sys::is_host_root()) {
    const auto user = state::find_host_user(owner);
    return user ? Words{"HOME=" + user->home} : Words{};
  }
  Words variables{"HOME=" + variable_of_caller("HOME").value_or(state::home_directory())};
  for (const char* name :
       {"XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"}) {
    if (const auto value = variable_of_caller(name)) {
      variables.push_back(fmt::format("{}={}", name, *value));
    }
  }
  return variables;
}

// A relocatable git, such as conda's, finds its libraries by /proc/self/exe, which a cell lacks.
// The loader takes one directory in its place, so git must start itself from there too.
Words variables_to_relocate(const std::string& program) {
  const std::string directory(sys::parent_path(program));
  return {"LD_ORIGIN_PATH=" + directory, "GIT_EXEC_PATH=" + directory};
}

void kill_if_idle(pid_t child, std::chrono::seconds patience) {
  const sys::Fd process = sys::open_pidfd(child);
  clockid_t clock{};
  ::clock_getcpuclockid(child, &clock);
  for (timespec before{}, now{}; !sys::wait_readable(process.get(), patience / 2); before = now) {
    if (::clock_gettime(clock, &now) == 0 && now.tv_sec == before.tv_sec &&
        now.tv_nsec == before.tv_nsec) {
      sys::discard_child(child);
      sys::fail("git waits and does nothing, as it does at a FIFO");
    }
  }
}

}  // namespace

std::optional<std::string> find_git() {
  const auto found = sys::find_program("git");
  return found ? std::optional(sys::real_path(*found)) : std::nullopt;
}

Git Git::isolated(const std::string& program, const std::string& git_directory) {
  return {
      .program = program,
      .environment = {"GIT_DIR=" + git_directory, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1",
                      "GIT_CONFIG_GLOBAL=/dev/null", "GIT_NO_REPLACE_OBJECTS=1"}};
}

Git Git::with(const Words& variables) const {
  Git more = *this;
  for (const std::string& variable : variables) {
    const std::string name = variable.substr(0, variable.find('=') + 1);
    std::erase_if(more.environment, [&](const std::string& old) { return old.starts_with(name); });
    more.environment.push_back(variable);
  }
  return more;
}

Git Git::with_settings(const Words& pairs) const {
  Git more = *this;
  more.settings.insert(more.settings.end(), pairs.begin(), pairs.end());
  return more;
}

pid_t Git::start(const Words& arguments, int input, int output, int complaints) const {
  sys::Command command{.path = program, .arguments = {program}, .directory = directory};
  for (const Git all = with_settings(words_of(kSettings, ' '));
       const std::string& setting : all.settings) {
    command.arguments.insert(command.arguments.end(), {"-c", setting});
  }
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  command.environment =
      with(words_of(kVariables, ' ')).with(variables_to_relocate(program)).environment;
  command.environment->insert(
      command.environment->end(),
      {"TMPDIR=" + temporary_directory(),
       "PATH=" + variable_of_caller("PATH").value_or("/usr/local/bin:/usr/bin:/bin")});
  command.answer = output;
  return sys::spawn(command, input, complaints);
}

void Git::run_between(const Words& arguments, int input, int output) const {
  const sys::Fd complaints = sys::make_memory_file();
  const pid_t child = start(arguments, input, output, complaints.get());
  if (patience) {
    kill_if_idle(child, *patience);
  }
  const sys::ExitStatus status = sys::wait_for_child(child);
  if (!status.success()) {
    const auto size = static_cast<uint64_t>(sys::stat_fd(complaints.get()).st_size);
    std::string last_words = views::read_text(
        complaints.get(), size - std::min<uint64_t>(size, kMaxComplaintBytes), kMaxComplaintBytes);
    std::ranges::replace(last_words, '\n', ' ');
    sys::fail("git {}: {}", arguments.at(arguments[0][0] == '-' ? 1 : 0),
              size == 0 ? status.describe() : std::string(sys::trim(last_words)));
  }
}

std::string Git::run(const Words& arguments, std::string_view input) const {
  const sys::Fd output = sys::make_memory_file();
  run_between(arguments, sys::make_memory_file(input).get(), output.get());
  return read_memory_file(output.get());
}

void Git::run_into(const Words& arguments, std::string_view input,
                   const std::function<void(std::string_view)>& sink) const {
  auto [reading, writing] = sys::make_pipe();
  auto runner = std::async(std::launch::async, [&, end = std::move(writing)]() mutable {
    run_between(arguments, sys::make_memory_file(input).get(), sys::Fd(std::move(end)).get());
  });
  const sys::Fd output = std::move(reading);  // closed first, so that git ends if `sink` fails
  std::string piece(size_t{64} << 10, '\0');
  while (const ssize_t size = sys::check(
             sys::read_waiting(output.get(), piece.data(), piece.size()), "read git's output")) {
    sink(std::string_view(piece).substr(0, static_cast<size_t>(size)));
  }
  runner.get();
}

std::string Git::line(const Words& arguments, std::string_view input) const {
  const std::string output = run(arguments, input);
  return output.substr(0, output.find('\n'));
}

std::optional<std::string> Git::try_run(const Words& arguments, std::string_view input) const {
  try {
    return run(arguments, input);
  } catch (const sys::Error&) {
    return std::nullopt;
  }
}

std::string Git::hash_file(Words options, int file) const {
  options.insert(options.begin(), {"hash-object", "--stdin"});
  const sys::Fd id = sys::make_memory_file();
  sys::check(::lseek(file, 0, SEEK_SET), "rewind a file");
  run_between(options, file, id.get());
  return std::string(sys::trim(read_memory_file(id.get())));
}

Words Git::resolve(const Words& names) const {
  Words ids = words_of(run({"cat-file", "--batch-check=%(objectname)"}, as_lines(names)));
  if (ids.size() != names.size()) {
    sys::fail("git cat-file does not answer for each name");
  }
  std::ranges::replace_if(ids, std::not_fn(is_object_id), "");
  return ids;
}

std::string as_lines(std::span<const std::string> words, std::string_view prefix) {
  std::string lines;
  for (const std::string& word : words) {
    lines.append(prefix).append(word).push_back('\n');
  }
  return lines;
}

std::string as_records(std::span<const std::string> words) {
  std::string records;
  for (const std::string& word : words) {
    records.append(word).push_back('\0');
  }
  return records;
}

std::string read_memory_file(int file) {
  sys::check(::lseek(file, 0, SEEK_SET), "rewind git's output");
  return sys::read_all(file, kMaxOutputBytes);
}

Words words_of(std::string_view text, char separator) {
  const std::vector<std::string_view> parts = sys::split(text, separator);
  return {parts.begin(), parts.end()};
}

bool is_object_id(std::string_view text) {
  return (text.size() == kSha1IdSize || text.size() == kSha256IdSize) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string make_temporary_directory(std::string_view name) {
  std::string path = sys::join_path(temporary_directory(), name);
  sys::make_directories(path, 0700);
  return path;
}

void make_empty_repository(const std::string& path, bool sha256, const Words& alternates) {
  for (const char* name : {"/objects/info", "/objects/pack", "/refs"}) {
    sys::make_directories(path + name, 0755);
  }
  sys::create_file(AT_FDCWD, path + "/HEAD", "ref: refs/heads/main\n", 0644);
  sys::create_file(AT_FDCWD, path + "/objects/info/alternates", as_lines(alternates), 0644);
  sys::create_file(
      AT_FDCWD, path + "/config",
      fmt::format("[core]\nrepositoryformatversion = 1\nfsync = none\n[extensions]\n{}",
                  sha256 ? "objectformat = sha256\n" : ""),
      0644);
}

cell::Cell narrow_cell(const std::string& program, const Words& private_directories) {
  Words readable{"/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store", program};
  // Not all of its prefix, which may be a home.
  for (const char* part : {"lib", "libexec"}) {
    readable.push_back(sys::join_path(sys::parent_path(sys::parent_path(program)), part));
  }
  std::erase_if(readable, [](const std::string& path) { return path.starts_with("/usr/"); });
  return {.readable = existing(readable),
          .hidden = existing(private_directories),
          .runs_programs = true};
}

void act_as_owner(cell::Cell& cell, int directory) {
  const struct stat owned = sys::stat_fd(directory);
  if (owned.st_uid == ::geteuid()) {
    return;
  }
  if (sys::is_host_root()) {
    cell.user = {owned.st_uid, owned.st_gid};
  } else {
    // In a user's namespace, that reaches only the files of the user's subordinate ids.
    cell.reads_any_file = ::geteuid() == 0;
  }
}

cell::Cell HostRepository::cell(const Words& private_directories) const {
  cell::Cell made{.readable = {"/", top, own_directory, common_directory, program},
                  .hidden = existing(private_directories),
                  .runs_programs = true};
  for (const std::string& variable : owners_variables) {
    const std::string home = variable.substr(variable.find('=') + 1);
    if (variable.starts_with("HOME=/") && home != "/" && ::access(home.c_str(), X_OK) == 0) {
      made.readable.push_back(sys::real_path(home));
    }
  }
  act_as_owner(made, sys::open_file(AT_FDCWD, own_directory, O_PATH).get());
  return made;
}

Git HostRepository::git() const {
  return Git{program, top, {"GIT_DIR=" + own_directory, "GIT_WORK_TREE=" + top}}.with(
      owners_variables);
}

HostRepository host_repository(const std::string& program, int top, int own, int common) {
  return {program, sys::path_of(top), sys::path_of(own), sys::path_of(common),
          variables_of(sys::stat_fd(own).st_uid)};
}

}  // namespace runwax::git
