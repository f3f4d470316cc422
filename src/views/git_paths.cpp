#include "runwax/views/git_paths.hpp"

#include <git2.h>
#include <pwd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/libgit2.hpp"
#include "runwax/views/repository.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::views {
namespace {

constexpr off_t kMaxConfigBytes = off_t{4} << 20;
constexpr uint64_t kMaxHookBytes = uint64_t{64} << 10;
constexpr size_t kMaxSteps = 2'000'000;  // parts of paths, and settings
constexpr int kMaxIncludeDepth = 10;     // as in git

// By the last part of their name, in any section. Each key of `alias` and `pager` is a command too.
constexpr std::string_view kCommandKeys =
    "alternaterefscommand askpass browser cccmd clean cmd command defaultkeycommand difffilter "
    "driver editor external fsmonitor gitproxy headercmd helper packobjectshook pager path process "
    "program receivepack sendmailcmd smtpserver smudge sshcommand textconv tocmd update uploadpack";
constexpr std::string_view kPathKeys = "hookspath attributesfile excludesfile";
constexpr std::string_view kInterpreters = "source sh bash dash zsh python python3 node perl ruby";
constexpr std::string_view kGitVerbsOfFiles =
    "add blame checkout commit diff log restore rm status";
constexpr std::string_view kSeparators = " \t\n;&|()<>`=!";
constexpr std::string_view kHookNames =
    "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg "
    "commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-receive update "
    "proc-receive post-receive post-update reference-transaction push-to-checkout pre-auto-gc "
    "post-rewrite sendemail-validate post-index-change";

// What must be at a path for a word that names it to count, from least to most.
enum class Needs { kNothing, kFile, kProgram };

struct Setting {
  std::string name;
  std::string value;
};

bool is_listed(std::string_view word, std::string_view list) {
  return sys::contains(sys::split(list, ' '), word);
}

// A word counts if it names a file. If nothing is there yet, it must plainly be a path: any other
// word could be a password. `previous` is empty for the first word.
Needs needs_of(std::string_view previous, const std::string& word, bool may_be_data) {
  const size_t slash = word.find('/');
  const bool is_run = previous.empty() ? slash != std::string::npos
                                       : is_listed(previous, kInterpreters) && word[0] != '-';
  if (may_be_data) {
    return is_run ? Needs::kFile : Needs::kProgram;
  }
  const bool is_path = word.find_first_of(kSeparators) == std::string::npos &&
                       (is_run || slash == 0 || word.starts_with("./") || word.starts_with("../") ||
                        word.starts_with("~/"));
  return is_path ? Needs::kNothing : Needs::kFile;
}

// Most configs have none of these keys, and so need not wait for libgit2 to load.
bool may_name_paths(std::string_view text) {
  const std::string plain = sys::lower_case(text);
  const std::vector<std::string_view> lines = sys::split(plain, '\n');
  return plain.find("[alias") != std::string::npos || plain.find("[pager") != std::string::npos ||
         std::any_of(lines.begin(), lines.end(), [](std::string_view line) {
           // A key may follow its section's header on one line.
           const std::vector<std::string_view> pieces = sys::split(line, ']');
           return std::any_of(pieces.begin(), pieces.end(), [](std::string_view piece) {
             const std::string_view key = sys::trim(piece.substr(0, piece.find('=')));
             return is_listed(key, kCommandKeys) || is_listed(key, kPathKeys);
           });
         });
}

// libgit2 would follow an include to any file, even a FIFO, so it sees those as `x-include`.
std::vector<Setting> parse_config(std::string_view text) {
  const std::string plain = sys::lower_case(text);
  std::string renamed;
  for (size_t at = 0; at < text.size(); ++at) {
    renamed += text[at];
    renamed += std::string_view(plain).substr(at).starts_with("[include") ? "x-" : "";
  }
  const sys::Fd file = sys::make_memory_file(renamed);
  git_config* opened = nullptr;
  check_libgit2(RUNWAX_LIBGIT2(git_config_open_ondisk)(&opened, sys::fd_path(file.get()).c_str()),
                "libgit2");
  const std::unique_ptr<git_config, void (*)(git_config*)> config(opened,
                                                                  RUNWAX_LIBGIT2(git_config_free));
  std::vector<Setting> settings;
  const auto add = [](const git_config_entry* entry, void* list) noexcept {
    if (entry->value != nullptr && *entry->value != '\0') {
      static_cast<std::vector<Setting>*>(list)->push_back({entry->name, entry->value});
    }
    return 0;
  };
  check_libgit2(RUNWAX_LIBGIT2(git_config_foreach)(config.get(), add, &settings), "libgit2");
  return settings;
}

// Roughly as a shell splits it. A quoted word may be a command itself, so its words follow it.
void add_words(std::string_view command, int depth_left, std::vector<std::string>& words) {
  std::string word;
  char quote = 0;
  for (size_t at = 0; at <= command.size(); ++at) {
    const char letter = at < command.size() ? command[at] : ' ';
    if (letter == '\\' && quote != '\'' && at + 1 < command.size()) {
      word += command[++at];
    } else if (quote != 0 ? letter == quote : letter == '"' || letter == '\'') {
      quote = quote != 0 ? '\0' : letter;
    } else if (at < command.size() &&
               (quote != 0 || kSeparators.find(letter) == std::string_view::npos)) {
      word += letter;
    } else if (!word.empty()) {
      words.push_back(word);
      if (depth_left > 0 && word.find_first_of(kSeparators) != std::string::npos) {
        add_words(word, depth_left - 1, words);
      }
      word.clear();
    }
  }
}

std::string variable(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): none is ever set
  return value != nullptr ? value : "";
}

// Of the user with that name or, if it is empty, that id.
std::string home_of(const std::string& name, uid_t id) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, size_t{16} << 10> room{};
  if (name.empty()) {
    ::getpwuid_r(id, &entry, room.data(), room.size(), &found);
  } else {
    ::getpwnam_r(name.c_str(), &entry, room.data(), room.size(), &found);
  }
  return found != nullptr ? found->pw_dir : "";
}

mode_t type_at(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? status.st_mode & S_IFMT : 0;
}

// Takes every value of a key, and every conditional include: which one holds can change.
class GitSurvey {
 public:
  GitSurvey(const HostTree& tree, GitScope scope) : tree_(tree) {
    if (scope == GitScope::kRepository) {
      return;
    }
    for (const std::string& file :
         {std::string("/etc/gitconfig"), std::string("~/.gitconfig"),
          std::string("~/.config/git/config"), variable("XDG_CONFIG_HOME") + "/git/config",
          variable("GIT_CONFIG_GLOBAL"), variable("GIT_CONFIG_SYSTEM")}) {
      read_config("/", file, kMaxIncludeDepth, users_settings_);
    }
  }

  void visit(const std::string& directory) {
    if (type_at(directory + "/HEAD") != 0 && type_at(directory + "/objects") != 0 &&
        type_at(directory + "/refs") != 0) {
      visit_repository(directory, {directory});
    }
    const std::string git = directory + "/.git";
    if (type_at(git) == 0) {
      return;
    }
    std::set<std::string> places{reach(git)};
    const sys::Fd holder = sys::try_open(AT_FDCWD, directory, O_PATH | O_DIRECTORY);
    if (const auto found = find_git_directories(holder.get(), "", kAnywhere, "")) {
      places.insert(sys::path_of(found->own.get()));
      places.insert(sys::path_of(found->common.get()));
    }
    visit_repository(directory, places);
  }

  std::set<std::string> finish() {
    std::erase_if(used_, in_git);  // no patch can touch those
    return std::move(used_);
  }

 private:
  // Hooks and commands run in `top`.
  void visit_repository(const std::string& top, const std::set<std::string>& git_directories) {
    std::vector<Setting> settings = users_settings_;
    for (const std::string& directory : git_directories) {
      reach(directory);
      reach(directory + "/info/attributes");
      reach(directory + "/info/exclude");
      reach_hooks(top, reach(directory + "/hooks"));
      read_config(directory, "config", kMaxIncludeDepth, settings);
      read_config(directory, "config.worktree", kMaxIncludeDepth, settings);
    }
    for (const auto& [name, value] : settings) {
      spend(1);
      const std::string key = name.substr(name.rfind('.') + 1);
      if (is_listed(key, kPathKeys)) {
        for (const std::string& path : expand(top, value)) {
          const std::string end = reach(path);
          if (key == "hookspath") {
            reach_hooks(top, end);
          }
        }
      } else if (is_listed(key, kCommandKeys) || name.starts_with("alias.") ||
                 name.starts_with("pager.")) {
        reach_command(top, value, /*programs_only=*/false);
      }
    }
  }

  void read_config(const std::string& base, const std::string& file, int depth_left,
                   std::vector<Setting>& settings) {
    for (const std::string& path : expand(base, file)) {
      const std::string end = reach(path);
      const sys::Fd opened = end.empty() ? sys::Fd() : try_open_regular(root_.get(), end.substr(1));
      for (Setting& setting : opened ? settings_in(opened.get(), path) : std::vector<Setting>()) {
        if (!setting.name.starts_with("x-include")) {
          settings.push_back(std::move(setting));
        } else if (depth_left > 0) {
          read_config(std::string(parent_of(path)), setting.value, depth_left - 1, settings);
        }
      }
    }
  }

  std::vector<Setting> settings_in(int file, const std::string& path) {
    return sys::with_context("read the git config " + sys::printable(path), [&] {
      const off_t size = sys::stat_fd(file).st_size;
      if (size > kMaxConfigBytes) {
        sys::fail("it is larger than the limit of {} bytes", kMaxConfigBytes);
      }
      spend(static_cast<size_t>(size) / 32);
      const std::string text = read_text(file, 0, static_cast<uint64_t>(size));
      return may_name_paths(text) ? parse_config(text) : std::vector<Setting>();
    });
  }

  // The whole directory, since hooks keep their helpers there; at the tree's top, only the hooks.
  void reach_hooks(const std::string& top, const std::string& directory) {
    for (const std::string_view name : sys::split(kHookNames, ' ')) {
      reach_programs_of(top, sys::join_path(directory, name));
    }
    if (directory != tree_.top()) {
      reach_links(directory, /*depth_left=*/1);
      return;
    }
    for (const std::string_view name : sys::split(kHookNames, ' ')) {
      reach(sys::join_path(directory, name));
    }
  }

  // A hook often only calls a script of the project's. It names many other files, as data.
  void reach_programs_of(const std::string& top, const std::string& hook) {
    const std::string end =
        hook.starts_with('/') && type_at(hook) != 0 ? tree_.follow(hook).end : "";
    const std::string text =
        end.empty() ? "" : try_read_regular(root_.get(), end.substr(1), kMaxHookBytes).value_or("");
    if (!text.starts_with("#!")) {
      return;
    }
    for (const std::string_view line : sys::split(text, '\n')) {
      if (!sys::trim(line).starts_with('#')) {
        reach_command(top, std::string(line), /*programs_only=*/true);
      }
    }
  }

  void reach_links(const std::string& directory, int depth_left) {
    const sys::Fd opened = sys::try_open(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY);
    for (const std::string& name :
         opened ? sys::list_directory(opened.get()) : std::vector<std::string>()) {
      spend(1);
      const auto status = sys::try_stat(opened.get(), name);
      if (status && S_ISLNK(status->st_mode)) {
        reach(sys::join_path(directory, name));
      } else if (status && S_ISDIR(status->st_mode) && depth_left > 0) {
        reach_links(sys::join_path(directory, name), depth_left - 1);
      }
    }
  }

  void reach_command(const std::string& top, const std::string& command, bool programs_only) {
    std::vector<std::string> words;
    add_words(command, /*depth_left=*/2, words);
    std::set<std::string> bases{top};
    if (!programs_only) {
      reach_file(sys::resolve_path(top, command), Needs::kFile);  // some keys use no shell
    }
    bool are_gits_operands = false;
    std::string_view previous;
    for (const std::string& word : words) {
      // As in `git add README.md`, until a word that is neither a flag nor a file.
      are_gits_operands =
          (previous == "git" && is_listed(word, kGitVerbsOfFiles)) ||
          (are_gits_operands && (word[0] == '-' || type_at(sys::resolve_path(top, word)) != 0));
      reach_word(top, bases, word, needs_of(previous, word, programs_only || are_gits_operands));
      if (previous == "cd") {
        bases.insert(sys::resolve_path(top, word));
      }
      previous = word;
    }
  }

  void reach_word(const std::string& top, const std::set<std::string>& bases,
                  const std::string& word, Needs needs) {
    for (const std::string& base : bases) {
      for (const std::string& path : expand(base, word)) {
        reach_file(path, needs);
      }
    }
    // As in $PWD/tool, $GIT_DIR/../tool and $(git rev-parse --show-toplevel)/tool.
    if (const size_t slash = word.find('/');
        slash == 0 || (slash != std::string::npos && word[0] == '$')) {
      reach_file(top + word.substr(slash), std::max(needs, Needs::kFile));
      reach_file(top + "/.git" + word.substr(slash), std::max(needs, Needs::kFile));
    }
  }

  void reach_file(const std::string& path, Needs needs) {
    spend(1);
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0
            ? needs == Needs::kNothing
            : S_ISREG(status.st_mode) &&
                  (needs != Needs::kProgram || (status.st_mode & S_IXUSR) != 0)) {
      reach(path);
    }
  }

  // Gives where the path ends.
  std::string reach(const std::string& path) {
    Route route = tree_.follow(path);
    spend(route.steps);
    route.in_tree.erase("");
    used_.merge(route.in_tree);
    return route.end;
  }

  // `~` is the home of whoever runs git: the caller or, if root calls, the tree's owner.
  [[nodiscard]] std::set<std::string> expand(const std::string& base,
                                             const std::string& path) const {
    if (!path.starts_with('~')) {
      return {path.starts_with('/') ? path : base + "/" + path};
    }
    const size_t end = std::min(path.find('/'), path.size());
    const auto top = sys::try_stat(AT_FDCWD, tree_.top());
    return {home_of(path.substr(1, end - 1), top ? top->st_uid : ::geteuid()) + path.substr(end),
            variable("HOME") + path.substr(end)};
  }

  void spend(size_t steps) {
    steps_ += steps;
    if (steps_ > kMaxSteps) {
      sys::fail("the git configs and hooks name too many paths");
    }
  }

  const HostTree& tree_;
  sys::Fd root_ = sys::open_file(AT_FDCWD, "/", O_PATH | O_DIRECTORY);
  std::vector<Setting> users_settings_;
  std::set<std::string> used_;
  size_t steps_ = 0;
};

}  // namespace

std::set<std::string> paths_used_by_git(const HostTree& tree,
                                        const std::set<std::string_view>& directories,
                                        GitScope scope) {
  GitSurvey survey(tree, scope);
  for (std::string_view above = tree.top(); !above.empty(); above = parent_of(above)) {
    survey.visit(std::string(above));
  }
  for (const std::string_view directory : directories) {
    survey.visit(tree.path_of(directory));
  }
  return survey.finish();
}

}  // namespace runwax::views
