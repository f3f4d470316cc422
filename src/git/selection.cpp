#include "runwax/git/selection.hpp"

#include <algorithm>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::git {
namespace {

using views::Entry;

constexpr size_t kMaxRepositories = 500;
constexpr size_t kMostFilesNoted = 256;
constexpr size_t kMostNotedAlike = 16;
// Of a bare repository, what may hold a password.
constexpr std::string_view kPrivateToBareRepository = "config*\nFETCH_HEAD\nlogs\n*credential*\n";

class Selector {
 public:
  Selector(int source, const SourceRules& rules, Extent extent)
      : source_(source), rules_(rules), extent_(extent), hidden_(rules.copy.hide) {}

  Selection run() {
    views::require_ordinary_filesystem(source_, rules_.copy.label, "");
    if (auto location = rules_.asks_git ? locate(source_, origin_for(""), label()) : std::nullopt) {
      add_repository("", std::move(*location));
    }
    list();
    // A tree that is no repository may hold some. git cannot be asked while the listing has
    // threads.
    if (!met_.empty()) {
      for (const std::string& path : std::exchange(met_, {})) {
        add_repository_at(path);
      }
      list();
    }
    if (rules_.skip_ignored && (!roots_.empty() || !own_rules_.empty())) {
      views::drop_bare_directories(selection_.entries, [&](const Entry& entry) {
        return is_tracked(entry.path) || roots_.contains(entry.path);
      });
    }
    return finish();
  }

 private:
  // A pointer matters only if the history that it leads to is shown. git still reads what lies
  // there, so only the operator can lift the bound by hiding it.
  [[nodiscard]] int origin_for(const std::string& path) const {
    return hidden_by_operator_.match(views::child_path(path, ".git"), true) ? views::kAnywhere
                                                                            : rules_.origin;
  }

  void add_repository_at(const std::string& path) {
    sys::Fd top = views::try_open_beneath(source_, path, O_PATH | O_DIRECTORY);
    auto found = top && !hidden_.cover(path, /*is_directory=*/true)
                     ? views::find_git_directories(top.get(), path, origin_for(path), label())
                     : std::nullopt;
    if (found) {
      add_repository(path, {std::move(top), "", std::move(found)});
    }
  }

  [[nodiscard]] const std::string& label() const { return rules_.copy.label; }

  [[nodiscard]] std::string require_git() const {
    if (auto program = find_git()) {
      return std::move(*program);
    }
    throw Refusal(code::kGrantSource,
                  label() + " lies in a git repository, and git is not installed",
                  "install git, where the engine's PATH leads to it");
  }

  [[nodiscard]] Survey ask_git(const std::string& program, const Location& location) const {
    const HostRepository repository = location.on_host(program);
    try {
      return survey(repository, location.prefix, extent_, rules_.private_directories);
    } catch (const sys::Error& error) {
      throw Refusal(code::kGrantSource,
                    fmt::format("{}: ask git what it ignores: {}", label(), error.what()),
                    "see that `git status` works there for the directory's owner",
                    fmt::format("git cannot list the files of {}", label()));
    }
  }

  void add_repository(const std::string& path, Location location) {
    if (selection_.repositories.size() == kMaxRepositories) {
      throw Refusal(code::kTooLarge,
                    fmt::format("{} has more than {} repositories", label(), kMaxRepositories),
                    "hide those that the run does not need");
    }
    const std::string program = require_git();
    Survey found = ask_git(program, location);
    // As a project in a home whose repository of dotfiles ignores all else.
    if (!location.prefix.empty() && found.excludes == "*" && found.index.empty()) {
      return;
    }
    roots_.insert(path);
    Words nested;
    for (const IndexEntry& entry : parse_index(found.index)) {
      add_seen(views::child_path(path, entry.path), /*tracked=*/true);
      if (entry.is_submodule()) {
        nested.push_back(views::child_path(path, entry.path));
      }
    }
    for (std::string_view name : sys::split(found.untracked, '\0')) {
      if (name.ends_with('/')) {
        name.remove_suffix(1);
        nested.push_back(views::child_path(path, name));
      }
      add_seen(views::child_path(path, name), /*tracked=*/false);
    }
    if (location.directories) {
      withhold_if_inside(location.directories->own.get());
      withhold_if_inside(location.directories->common.get());
    }
    selection_.repositories.push_back({path, std::move(location), program, std::move(found)});
    for (const std::string& one : std::set<std::string>(nested.begin(), nested.end())) {
      add_repository_at(one);
    }
  }

  void add_seen(const std::string& path, bool tracked) {
    std::string_view part = path;
    while (!part.empty() && seen_.emplace(part, tracked).second) {
      part = views::parent_of(part);
    }
  }

  [[nodiscard]] bool is_tracked(const std::string& path) const {
    const auto found = seen_.find(path);
    return found != seen_.end() && found->second;
  }

  // A git directory under another name, as `git init --separate-git-dir` makes one.
  void withhold_if_inside(int git_directory) {
    const std::string root = sys::path_of(source_);
    const std::string path = sys::path_of(git_directory);
    if (path != root && sys::path_within(path, root) && !views::in_git(path.substr(root.size()))) {
      withheld_.emplace(views::relative_to(root, path));
    }
  }

  [[nodiscard]] bool lies_in_repository(std::string_view path) const {
    while (!roots_.empty() && !roots_.contains(path) && !path.empty()) {
      path = views::parent_of(path);
    }
    return roots_.contains(path);
  }

  void list() {
    own_rules_ = {};
    noted_by_ending_.clear();
    selection_.borrowed.clear();
    selection_.left_out = {};
    selection_.entries = views::list_tree(
        source_, {.label = label(),
                  .max_size = rules_.copy.max_size,
                  .enter = [&](const std::string& path, int directory) { enter(path, directory); },
                  .keep = [&](const Entry& entry) { return keep(entry); }});
  }

  void enter(const std::string& path, int directory) {
    const auto has = [&](const char* name) { return ::faccessat(directory, name, F_OK, 0) == 0; };
    const bool is_bare = has("HEAD") && has("objects") && has("refs");
    const bool is_plain = !roots_.contains("") && !lies_in_repository(path);
    const bool has_rules = is_plain && has(".gitignore");
    const bool begins_repository =
        is_plain && has(".git") && find_git() &&
        views::find_git_directories(directory, path, views::kAnywhere, label());
    if (!is_bare && !has_rules && !begins_repository) {
      return;
    }
    const std::scoped_lock lock(mutex_);
    if (is_bare) {
      bare_.insert(path);
    }
    if (begins_repository) {
      met_.insert(path);
    } else if (has_rules) {
      own_rules_.read(path, directory, ".gitignore", label());
    }
  }

  enum class Verdict : uint8_t { kSeen, kIgnored, kWithheld, kNotYetKnown };

  Verdict judge(const Entry& entry) {
    const std::shared_lock lock(mutex_);
    const std::string_view parent = views::parent_of(entry.path);
    if (met_.contains(parent)) {
      return Verdict::kNotYetKnown;
    }
    if (withheld_.contains(entry.path) ||
        (bare_.contains(parent) && !is_tracked(entry.path) &&
         private_to_bare_.match(views::name_of(entry.path), entry.is_directory()))) {
      return Verdict::kWithheld;
    }
    const bool is_seen =
        roots_.contains("") || lies_in_repository(parent)
            ? seen_.contains(entry.path)
            : !own_rules_.exclude(entry.path, entry.is_directory()) && !is_borrowed(entry);
    return is_seen ? Verdict::kSeen : Verdict::kIgnored;
  }

  [[nodiscard]] bool is_borrowed(const Entry& entry) const {
    return entry.is_directory() && borrow_.match(entry.path, /*is_directory=*/true);
  }

  // A few of each ending, so that a thousand object files do not crowd out the one .env.
  void note_ignored(const Entry& entry, bool is_hidden) {
    std::set<std::string>& noted = selection_.left_out.ignored_files;
    const std::string_view name = views::name_of(entry.path);
    const std::string ending(
        name.substr(name.find('.') == std::string::npos ? 0 : name.rfind('.')));
    if (noted.size() < (is_hidden ? 2 : 1) * kMostFilesNoted &&
        (is_hidden || ++noted_by_ending_[ending] <= kMostNotedAlike)) {
      noted.insert(entry.is_directory() ? entry.path + "/file" : entry.path);
    }
  }

  bool keep(const Entry& entry) {
    if (views::name_of(entry.path) == ".git") {
      return false;
    }
    const Verdict verdict = judge(entry);
    const bool is_hidden = hidden_.match(entry.path, entry.is_directory());
    if (verdict == Verdict::kNotYetKnown || (verdict == Verdict::kSeen && !is_hidden)) {
      return verdict == Verdict::kSeen;
    }
    const std::scoped_lock lock(mutex_);
    views::LeftOut& left_out = selection_.left_out;
    if (verdict == Verdict::kIgnored) {
      note_ignored(entry, is_hidden);
    }
    if (verdict == Verdict::kWithheld) {
      withheld_.insert(entry.path);
    } else if (is_hidden) {
      if (entry.is_file() && left_out.hidden_files.size() < kMostFilesNoted) {
        left_out.hidden_files[entry.path];
      }
    } else if (is_borrowed(entry)) {
      selection_.borrowed.push_back(entry.path);
    } else if (!rules_.skip_ignored) {
      if (!entry.is_directory() && rules_.asks_git) {
        left_out.copied_ignored.insert(entry.path);
      }
      return true;
    } else {
      // git sees nothing of `vendor` if it holds only `vendor/bundle`.
      return entry.is_directory() && ways_to_borrowed_.match(entry.path, /*is_directory=*/true);
    }
    return false;
  }

  Selection finish() {
    views::LeftOut& left_out = selection_.left_out;
    for (auto& [path, digest] : left_out.hidden_files) {
      digest = views::digest_of_small_file(source_, path).value_or(digest::Digest());
    }
    Words hidden = rules_.copy.hide;
    std::ranges::transform(withheld_, std::back_inserter(hidden), policy::Patterns::literal);
    left_out.hidden = policy::Patterns(hidden);
    left_out.hidden_patterns = std::move(hidden);
    for (const FoundRepository& repository : selection_.repositories) {
      left_out.ignored.begin_repository(repository.path, repository.survey.excludes);
    }
    std::ranges::sort(selection_.borrowed);
    return std::move(selection_);
  }

  using Paths = std::set<std::string, std::less<>>;

  int source_;
  const SourceRules& rules_;
  Extent extent_;
  policy::Patterns hidden_;
  policy::Patterns hidden_by_operator_{
      std::span(rules_.copy.hide).first(rules_.copy.hide.size() - rules_.own_hidden)};
  policy::Patterns borrow_{rules_.borrow};
  policy::Patterns ways_to_borrowed_{policy::Patterns::ways_to(rules_.borrow)};
  policy::Patterns private_to_bare_ = policy::Patterns::from_file(kPrivateToBareRepository);
  Selection selection_;
  Paths roots_;                                 // of the repositories that git was asked about
  std::unordered_map<std::string, bool> seen_;  // by git, and whether it tracks them

  std::shared_mutex mutex_;  // while the tree is listed, for `selection_` and the rest
  views::IgnoreRules own_rules_;
  std::map<std::string, size_t> noted_by_ending_;
  Paths met_;
  Paths bare_;
  Paths withheld_;
};

}  // namespace

Selection select(int source, const SourceRules& rules, Extent extent) {
  return S_ISDIR(sys::stat_fd(source).st_mode) ? Selector(source, rules, extent).run()
                                               : Selection();
}

}  // namespace runwax::git
