#include "runwax/views/repository.hpp"

#include <linux/openat2.h>

#include <algorithm>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/patterns.hpp"
#include "runwax/views/work.hpp"

namespace runwax::views {
namespace {

constexpr size_t kMaxGitFileBytes = size_t{4} << 20;
constexpr size_t kMaxGitTextBytes = size_t{32} << 20;
constexpr size_t kMaxFollowed = 500;   // each holds a descriptor
constexpr int kMaxAlternateDepth = 5;  // as in git

// A pointer may name any directory beneath the origin, so only what git keeps there is taken.
constexpr std::string_view kOwnNames =
    "/HEAD\n/*_HEAD\n/MERGE_*\n/index\n/sharedindex.*\n/config.worktree\n/info\n/logs\n/refs\n"
    "/rebase-apply\n/rebase-merge\n/sequencer\n";
constexpr std::string_view kSharedNames =
    "/config\n/description\n/hooks\n/info\n/lfs\n/logs\n/objects\n/packed-refs\n/refs\n"
    "/reftable\n/rr-cache\n/shallow\n";
constexpr std::string_view kOfAnotherWorktree =
    "/info/sparse-checkout\n/logs/HEAD\n/refs/bisect\n/refs/worktree\n";
constexpr std::string_view kObjectNames = "/pack\n/[0-9a-f][0-9a-f]\n";

std::string read_git_file(int file, std::string_view label) {
  std::string text;
  if (read_range(file, 0, kMaxGitFileBytes + 1, [&](std::string_view bytes) { text += bytes; }) >
      kMaxGitFileBytes) {
    throw Refusal(code::kTooLarge,
                  fmt::format("{} has a git config or pointer of more than {}", label,
                              describe_size(kMaxGitFileBytes)),
                  "shorten it, or hide .git");
  }
  return text;
}

bool lies_beneath(int directory, int ancestor) {
  const struct stat wanted = sys::stat_fd(ancestor);
  sys::Fd current = sys::duplicate(directory);
  while (!sys::same_file(sys::stat_fd(current.get()), wanted)) {
    sys::Fd parent = sys::try_open(current.get(), "..", O_PATH | O_DIRECTORY);
    if (!parent || sys::same_file(sys::stat_fd(parent.get()), sys::stat_fd(current.get()))) {
      return false;
    }
    current = std::move(parent);
  }
  return true;
}

[[noreturn]] void refuse_pointer(std::string_view label, std::string_view file,
                                 std::string_view fault) {
  throw Refusal(
      code::kGrantOutside, fmt::format("{}: {} {}", label, sys::printable(file), fault),
      "keep the whole repository beneath the path's \"within\" or \"source\", or hide .git",
      fmt::format("{} has a git pointer that {}", label, fault));
}

// The directory that a line of `file` names. Empty if there is none.
sys::Fd follow(int base, std::string_view pointer, std::string_view file, int origin,
               const CopyOptions& options) {
  sys::Fd target = sys::try_open_resolved(base, std::string(sys::trim(pointer)),
                                          O_PATH | O_DIRECTORY, RESOLVE_NO_MAGICLINKS);
  if (target && origin != kAnywhere && !lies_beneath(target.get(), origin)) {
    refuse_pointer(options.label, file, "leads outside the path's origin");
  }
  return target;
}

std::optional<std::string> read_gitdir_line(int directory, std::string_view label) {
  constexpr std::string_view kPrefix = "gitdir:";
  const sys::Fd file = try_open_regular(directory, ".git");
  const std::string text = file ? read_git_file(file.get(), label) : "";
  return text.starts_with(kPrefix) ? std::optional(text.substr(kPrefix.size())) : std::nullopt;
}

// The steps that change a listing. Each leaves it sorted.
class Completer {
 public:
  Completer(int source, int origin, Entries& entries, const CopyOptions& options)
      : source_(source), origin_(origin), entries_(entries), options_(options) {}

  Repositories run() {
    for (Entry& entry : entries_) {
      if (name_of(entry.path) == ".git" && !in_git(parent_of(entry.path))) {
        bring_in(entry);
      }
    }
    merge();
    for (const std::string& directory : git_directories()) {
      take_alternates(directory);
      clean(directory);
    }
    merge();
    return std::move(result_);
  }

 private:
  void bring_in(Entry& git) {
    const std::string_view worktree = parent_of(git.path);
    const sys::Fd holder = try_open_beneath(source_, worktree, O_PATH | O_DIRECTORY);
    if (!holder || git.kind == Kind::kSymlink ||
        (git.is_directory() && find_entry(entries_, git.path + "/commondir") == nullptr)) {
      return;
    }
    auto found = find_git_directories(holder.get(), worktree, origin_, options_);
    if (!found) {
      // One further down is often a test's fixture, and does no harm.
      if (worktree.empty() && options_.origin != kAnywhere) {
        refuse_pointer(options_.label, git.path, "leads to no repository");
      }
      return;
    }
    const std::string own = place_in_listing(found->own.get());
    const std::string common = place_in_listing(found->common.get());
    if (git.is_file() && in_git(own) && in_git(common)) {
      std::string up;
      for (size_t level = sys::split(worktree, '/').size(); level > 0; --level) {
        up += "../";
      }
      replace_content(git, fmt::format("gitdir: {}{}\n", up, own));
      return;
    }
    for (const std::string& place : {own, common}) {
      if (!place.empty() && !in_git(place)) {
        result_.moved.push_back(place);
        dropped_.push_back(place);
        drop_beneath(place);
      }
    }
    drop_beneath(git.path);
    git = {
        .path = git.path, .kind = Kind::kDirectory, .permissions = 0755, .modified = git.modified};
    const bool linked =
        !sys::same_file(sys::stat_fd(found->own.get()), sys::stat_fd(found->common.get()));
    graft(std::move(found->own), git.path, kOwnNames, "");
    graft(std::move(found->common), git.path, kSharedNames, linked ? kOfAnotherWorktree : "");
  }

  // Empty unless the directory is one of those that are copied anyway.
  [[nodiscard]] std::string place_in_listing(int directory) const {
    const std::string root = sys::path_of(source_);
    const std::string path = sys::path_of(directory);
    if (path == root || !sys::path_within(path, root)) {
      return "";
    }
    std::string place = path.substr(root.size() + (root == "/" ? 0 : 1));
    return find_entry(entries_, place) != nullptr ? place : "";
  }

  // Adds the named entries of `directory` at `place`, where nothing of their name is yet.
  void graft(sys::Fd directory, const std::string& place, std::string_view names,
             std::string_view except) {
    const Patterns wanted = Patterns::from_file(names);
    const Patterns unwanted = Patterns::from_file(except);
    ListOptions listing{.label = options_.label, .max_size = options_.max_size};
    listing.keep = [&](const Entry& entry) {
      const std::string path = child_path(place, entry.path);
      return wanted.cover(entry.path, false) && !unwanted.match(entry.path, false) &&
             !hidden_.match(path, entry.is_directory()) && path.size() <= kMaxPathBytes;
    };
    Entries found = list_tree(directory.get(), listing);
    if (++followed_ > kMaxFollowed ||
        entries_.size() + added_.size() + found.size() > kMaxEntries) {
      refuse_count();
    }
    result_.grafts.push_back({.directory = std::move(directory), .place = place});
    for (Entry& entry : found) {
      entry.path = child_path(place, entry.path);
      entry.graft = static_cast<uint32_t>(result_.grafts.size());
      added_.push_back(std::move(entry));
    }
  }

  void replace_content(Entry& entry, std::string text) {
    text_bytes_ += text.size();
    if (text_bytes_ > kMaxGitTextBytes) {
      refuse_count();
    }
    entry.size = text.size();
    result_.grafts.push_back({.text = std::move(text)});
    entry.graft = static_cast<uint32_t>(result_.grafts.size());
  }

  [[noreturn]] void refuse_count() const {
    throw Refusal(
        code::kTooLarge,
        fmt::format("{} has too many repositories: at most {} git pointers, {} "
                    "entries and {} of config",
                    options_.label, kMaxFollowed, kMaxEntries, describe_size(kMaxGitTextBytes)),
        "hide those that the run does not need");
  }

  [[nodiscard]] std::span<Entry> beneath(const std::string& directory) const {
    const auto from = [&](const std::string& path) {
      return std::partition_point(entries_.begin(), entries_.end(),
                                  [&](const Entry& entry) { return entry.path < path; });
    };
    return {from(directory + '/'), from(directory + static_cast<char>('/' + 1))};
  }

  void drop_beneath(const std::string& directory) {
    for (const Entry& entry : beneath(directory)) {
      dropped_.push_back(entry.path);
    }
  }

  void merge() {
    std::sort(dropped_.begin(), dropped_.end());
    std::erase_if(entries_, [&](const Entry& entry) {
      return std::binary_search(dropped_.begin(), dropped_.end(), entry.path);
    });
    dropped_.clear();
    if (added_.empty()) {
      return;
    }
    std::move(added_.begin(), added_.end(), std::back_inserter(entries_));
    added_.clear();
    std::stable_sort(entries_.begin(), entries_.end(),
                     [](const Entry& one, const Entry& other) { return one.path < other.path; });
    const auto same_path = [&](const Entry& one, const Entry& other) {
      if (one.path == other.path && one.is_directory() != other.is_directory()) {
        refuse_pointer(options_.label, one.path, "leads to a damaged repository");
      }
      return one.path == other.path;
    };
    entries_.erase(std::unique(entries_.begin(), entries_.end(), same_path), entries_.end());
  }

  // Each .git, and the directories in it of submodules and linked worktrees.
  [[nodiscard]] std::vector<std::string> git_directories() const {
    const auto has = [&](const Entry& entry, const char* name) {
      return find_entry(entries_, child_path(entry.path, name)) != nullptr;
    };
    std::vector<std::string> found;
    for (const Entry& entry : entries_) {
      if (entry.is_directory() && in_git(entry.path) &&
          (name_of(entry.path) == ".git" || has(entry, "commondir") ||
           (has(entry, "HEAD") && has(entry, "objects")))) {
        found.push_back(entry.path);
      }
    }
    return found;
  }

  [[nodiscard]] std::string read_entry(const Entry& entry) const {
    const auto [root, path] = locate({.source = source_, .grafts = result_.grafts}, entry);
    const sys::Fd file = try_open_regular(root, path);
    if (!file) {
      refuse_unreadable(errno, options_.label, entry.path);
    }
    return read_git_file(file.get(), options_.label);
  }

  void take_alternates(const std::string& git_directory) {
    const std::string objects = git_directory + "/objects";
    if (const Entry* list = find_entry(entries_, objects + "/info/alternates")) {
      const auto [root, path] = locate({.source = source_, .grafts = result_.grafts}, *list);
      const sys::Fd base = try_open_beneath(root, parent_of(parent_of(path)), O_PATH);
      graft_alternates(base.get(), objects, kMaxAlternateDepth);
      dropped_.push_back(list->path);
    }
  }

  void graft_alternates(int base, const std::string& objects, int depth_left) {
    const sys::Fd list = depth_left > 0 ? try_open_regular(base, "info/alternates") : sys::Fd();
    const std::string text = list ? read_git_file(list.get(), options_.label) : "";
    for (const std::string_view line : sys::split(text, '\n')) {
      sys::Fd other = line.starts_with('#')
                          ? sys::Fd()
                          : follow(base, line, objects + "/info/alternates", origin_, options_);
      if (const int kept = other.get(); kept >= 0) {
        graft(std::move(other), objects, kObjectNames, "multi-pack-index*");
        graft_alternates(kept, objects, depth_left - 1);
      }
    }
  }

  void clean(const std::string& git_directory) {
    for (Entry& entry : beneath(git_directory)) {
      const std::string_view name = std::string_view(entry.path).substr(git_directory.size() + 1);
      if (!entry.is_file() || name.find('/') != std::string_view::npos) {
        continue;
      }
      if (name == "config" || name == "config.worktree") {
        const ConfigPlace place = entry.graft != 0 ? ConfigPlace::kMoved : ConfigPlace::kAsFound;
        replace_content(entry, clean_git_config(read_entry(entry), place));
      } else if (name.starts_with("config") || name.find("credential") != std::string_view::npos) {
        dropped_.push_back(entry.path);  // a backup of the config, or a helper's store
      }
    }
  }

  int source_;
  int origin_;
  Entries& entries_;
  const CopyOptions& options_;
  Patterns hidden_{options_.hide};
  Repositories result_;
  Entries added_;
  std::vector<std::string> dropped_;
  size_t followed_ = 0;
  size_t text_bytes_ = 0;
};

}  // namespace

std::optional<GitDirectories> find_git_directories(int directory, std::string_view path, int origin,
                                                   const CopyOptions& options) {
  const std::string place = child_path(path, ".git");
  sys::Fd own = try_open_beneath(directory, ".git", O_PATH | O_DIRECTORY);
  if (!own && errno == ENOTDIR) {
    if (const auto pointer = read_gitdir_line(directory, options.label)) {
      own = follow(directory, *pointer, place, origin, options);
    }
  }
  if (!own) {
    return std::nullopt;
  }
  const sys::Fd pointer = try_open_regular(own.get(), "commondir");
  sys::Fd common = pointer ? follow(own.get(), read_git_file(pointer.get(), options.label),
                                    place + "/commondir", origin, options)
                           : sys::duplicate(own.get());
  if (!common || !sys::try_stat(own.get(), "HEAD") || !sys::try_stat(common.get(), "objects")) {
    return std::nullopt;
  }
  return GitDirectories{std::move(own), std::move(common)};
}

Repositories complete_repositories(int source, int origin, Entries& entries,
                                   const CopyOptions& options) {
  return Completer(source, origin, entries, options).run();
}

}  // namespace runwax::views
