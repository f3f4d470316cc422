#include <algorithm>
#include <filesystem>

#include "left_repository.hpp"
#include "runwax/git/commits.hpp"
#include "runwax/git/end_of_run.hpp"
#include "runwax/git/names.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::git {
namespace {

constexpr size_t kMaxRepositoriesListed = 1000;

// git would wait at one for ever. `LeftRepository` looks through the main repository's .git.
bool has_fifo_for_rules(const ViewRepositories& repositories) {
  std::error_code unread;
  std::filesystem::recursive_directory_iterator at(repositories.view, unread);
  for (; at != std::filesystem::end(at); at.increment(unread)) {
    const auto name = at->path().filename();
    if (static_cast<size_t>(at.depth()) >= views::kMaxDepth ||
        (at.depth() == 0 && name == ".git" && repositories.main() != nullptr)) {
      at.disable_recursion_pending();
    }
    if ((name == ".gitignore" || name == ".gitattributes") && at->is_fifo(unread)) {
      return true;
    }
  }
  return false;
}

// As git-crypt or git-lfs stores a file, even if the workload or a merge has since added to it.
bool has_stored_form(int file) {
  using std::string_view_literals::operator""sv;
  constexpr uint64_t kMaxPointerBytes = 1024;
  const std::string start = "\n" + views::read_text(file, 0, kMaxPointerBytes);
  return start.starts_with("\n\0GITCRYPT\0"sv) ||
         start.find("\nversion https://git-lfs.github.com/spec/v1\noid ") != std::string::npos;
}

// As `list_refs` has them.
std::string describe_branches(const std::vector<Ref>& refs) {
  std::string lines;
  for (const Ref& ref : refs) {
    if (ref.name == "HEAD" || ref.name.starts_with(kBranches)) {
      lines += fmt::format("{} {} {}\n", ref.id.empty() ? kUnborn : ref.id, ref.name, ref.target);
    }
  }
  return lines;
}

class ViewLister {
 public:
  ViewLister(const ViewRepositories& repositories, const views::Baseline& baseline)
      : repositories_(repositories),
        baseline_(baseline),
        is_safe_(!has_fifo_for_rules(repositories)) {
    for (const MadeRepository& made : repositories.made) {
      old_tips_ += as_lines(made.tips, "^");
    }
  }

  ListedView run() {
    for (const MadeRepository& made : repositories_.made) {
      add_repository(made.path);
    }
    return {std::move(listing_), std::move(work_)};
  }

 private:
  void add_repository(const std::string& path) {
    if (!met_.insert(path).second ||
        !views::try_open_beneath(view_.get(), path, O_PATH | O_DIRECTORY)) {
      return;
    }
    const auto known = std::ranges::find(repositories_.made, path, &MadeRepository::path);
    if (known == repositories_.made.end() &&
        !sys::try_stat(view_.get(), views::child_path(path, ".git"))) {
      listing_.add(Mark::kUnanswered, path);  // a submodule that is not checked out
      return;
    }
    const MadeRepository made =
        known != repositories_.made.end()
            ? *known
            : MadeRepository{.path = path, .sha256 = repositories_.made.front().sha256};
    Words nested;
    std::optional<LeftRepository> opened;
    const auto attempt = [&](const std::function<void(const LeftRepository&)>& step) {
      try {
        step(opened ? *opened
                    : opened.emplace(repositories_.program,
                                     sys::join_path(repositories_.view, path), made));
        return true;
      } catch (const std::exception& error) {
        listing_.add(Mark::kDamaged, path);
        listing_.add(Mark::kComplaint, error.what());
        return false;
      }
    };
    const bool is_answered = attempt([&](const LeftRepository& left) {
      if (!is_safe_ || met_.size() > kMaxRepositoriesListed) {
        sys::fail("git cannot list it");
      }
      nested = add_files(left, made);
    });
    listing_.add(is_answered ? Mark::kAnswered : Mark::kUnanswered, path);
    if (met_.size() <= kMaxRepositoriesListed) {
      attempt([&](const LeftRepository& left) { add_commits(left, made); });
    }
    for (const std::string& one : nested) {
      add_repository(one);
    }
  }

  // In place of one that is damaged, `git` gets that of HEAD.
  std::string read_index(const LeftRepository& left, const MadeRepository& made, Git& git) {
    const Words listing{"ls-files", "-z", "--stage", "-v"};
    if (auto index = git.try_run(listing)) {
      return std::move(*index);
    }
    listing_.add(Mark::kDamaged, made.path);
    git = git.with(
        {fmt::format("GIT_INDEX_FILE={}/{}", make_temporary_directory("indexes"), met_.size())});
    git.run({"read-tree", left.list_work().at(0).id});
    return git.run(listing);
  }

  // Gives the repositories that lie in this one.
  Words add_files(const LeftRepository& left, const MadeRepository& made) {
    Git git = left.for_files();
    const std::string index = read_index(left, made, git);
    Words nested;
    Words added;
    std::set<const views::Entry*> kept;
    const auto add = [&](std::string_view name, bool is_repository) {
      std::string path = views::child_path(made.path, name);
      const views::Entry* const old = views::find_entry(baseline_.entries, path);
      const bool is_new = old == nullptr || old->is_directory();
      kept.insert(old);
      if (!is_new && skipped_.contains(path)) {
        listing_.add(Mark::kSkipped, path);
      }
      if (is_new) {
        listing_.add_seen(path);
        added.emplace_back(name);
      }
      if (is_repository) {
        nested.push_back(std::move(path));
      }
      return is_new && !is_repository;
    };
    for (const IndexEntry& entry : parse_index(index)) {
      if (entry.is_skipped()) {
        skipped_.emplace(views::child_path(made.path, entry.path), entry.id);
      }
      if (add(entry.path, entry.is_submodule())) {
        add_tracked(views::child_path(made.path, entry.path));
        if (made.path.empty()) {
          listing_.add(Mark::kAdded, entry.path);
        }
      }
    }
    for (const std::string& name :
         words_of(git.run({"ls-files", "-z", "--others", "--exclude-standard"}), '\0')) {
      add(std::string_view(name).substr(0, name.find_last_not_of('/') + 1), name.ends_with('/'));
    }
    Words filtered = made.filtered;
    for (const auto& [name, filter] : find_filtered(git, made.shared.empty() ? Words() : added)) {
      filtered.push_back(name);
    }
    add_unconverted(left, made, filtered);
    if (made.path.empty()) {
      add_let_go(kept);
    }
    return nested;
  }

  void add_let_go(const std::set<const views::Entry*>& kept) {
    const auto is_in_another = [&](const views::Entry& entry) {
      return std::ranges::any_of(repositories_.made, [&](const MadeRepository& made) {
        return !made.path.empty() && sys::path_within("/" + entry.path, "/" + made.path);
      });
    };
    for (const views::Entry& entry : baseline_.entries) {
      if (!entry.is_directory() && !kept.contains(&entry) && !views::in_git(entry.path) &&
          !baseline_.copied_ignored.contains(entry.path) && !is_in_another(entry)) {
        listing_.add(Mark::kLetGo, entry.path);
      }
    }
  }

  void add_tracked(const std::string& path) {
    listing_.add(Mark::kTracked, path);
    for (auto above = views::parent_of(path); !above.empty(); above = views::parent_of(above)) {
      if (std::ranges::binary_search(repositories_.borrowed, above)) {
        listing_.add(Mark::kLost, path);
      }
    }
  }

  bool was_in_input(const digest::Digest& content) {
    if (input_contents_.empty()) {
      for (const views::Entry& entry : baseline_.entries) {
        input_contents_.insert(entry.digest);
      }
    }
    return input_contents_.contains(content);
  }

  // The view's filter knows only the versions that were checked out on the host. A checkout of any
  // other leaves the blob itself in the file. What the input had in any file is real content, as
  // when a plain file is moved to a name that has a filter.
  void add_unconverted(const LeftRepository& left, const MadeRepository& made, const Words& names) {
    Words paths;
    Words ids;
    for (const std::string& name : names) {
      std::string path = views::child_path(made.path, name);
      const sys::Fd file = views::try_open_regular(view_.get(), path);
      const views::Entry* const old = views::find_entry(baseline_.entries, path);
      if (!file || (old != nullptr && old->has_time(sys::stat_fd(file.get()).st_mtim))) {
        continue;
      }
      const auto size = static_cast<uint64_t>(sys::stat_fd(file.get()).st_size);
      BlobHasher hasher(size, made.id_size());
      digest::Hasher content;
      views::read_range(file.get(), 0, size, [&](std::string_view bytes) {
        hasher.update(bytes);
        content.update(bytes);
      });
      std::string id = hasher.finish();
      if (size == 0 || sys::try_stat(AT_FDCWD, made.shared + "/clean/" + id)) {
        continue;
      }
      if (has_stored_form(file.get())) {
        listing_.add(Mark::kUnconverted, path);
      } else if (!was_in_input(content.finish())) {
        paths.push_back(std::move(path));
        ids.push_back(std::move(id));
      }
    }
    ids = ids.empty() ? ids : left.as_it_began().resolve(ids);
    for (size_t at = 0; at < ids.size(); ++at) {
      if (!ids[at].empty()) {
        listing_.add(Mark::kUnconverted, paths[at]);
      }
    }
  }

  void add_commits(const LeftRepository& left, const MadeRepository& made) {
    if (left.is_linked_worktree()) {
      return;
    }
    const Git git = left.for_objects();
    std::string others;
    const std::vector<Ref> refs = left.list_work(others);
    std::string carried = old_tips_;
    if (made.path.empty()) {
      work_ = refs;
      listing_.add(Mark::kRefs, describe_branches(refs));
      add_committed(
          list_changes_between(git, made.head, refs[0].id.empty() ? made.head : refs[0].id));
      if (!skipped_.empty() && !refs[0].id.empty()) {
        add_only_staged(left.for_files(), refs[0].id);
      }
    }
    for (const Ref& ref : refs) {
      if (!ref.id.empty()) {
        (made.path.empty() ? carried.append("^") : others).append(ref.id + "\n");
      }
    }
    if (!others.empty() &&
        !git.run({"rev-list", "--max-count=1", "--ignore-missing", "--stdin"}, others + carried)
             .empty()) {
      listing_.add(Mark::kLost, made.path);
    }
    for (const auto& [worktree, head] : left.list_worktrees(refs)) {
      add_if_unfinished(worktree, head, made);
    }
  }

  // A linked worktree is often made in an ignored directory, from which no file comes back.
  void add_if_unfinished(const std::string& worktree, const std::string& head,
                         const MadeRepository& made) {
    const std::string_view path = views::relative_to(repositories_.view, worktree);
    if (!is_safe_ || !sys::path_within(worktree, repositories_.view) ||
        listing_.has(Mark::kSeen, path) || !sys::try_stat(AT_FDCWD, worktree + "/.git")) {
      return;
    }
    const LeftRepository linked(repositories_.program, worktree, made);
    const Git git = linked.for_files();
    if (head.empty() || !list_staged(git, head).empty() ||
        !git.run({"ls-files", "--modified", "--others", "--exclude-standard"}).empty()) {
      listing_.add(Mark::kLost, path);
    }
  }

  void add_committed(const std::vector<ChangedPath>& changes) {
    for (const ChangedPath& change : changes) {
      // Only the index tells what has become of a file that is not checked out.
      const auto skipped = skipped_.find(change.path);
      if (skipped != skipped_.end() && skipped->second != change.old_id &&
          !views::try_open_beneath(view_.get(), change.path, O_PATH | O_NOFOLLOW)) {
        listing_.add(Mark::kOnlyCommitted, change.path);
      }
      const bool can_be_undone =
          skipped != skipped_.end()
              ? skipped->second == change.old_id
              : views::find_entry(baseline_.entries, change.path) != nullptr ||
                    change.old_mode == kNoMode;
      if (can_be_undone && change.old_mode != kSubmoduleMode && change.new_mode != kSubmoduleMode &&
          !dirty_.contains(change.path)) {
        listing_.add(Mark::kCommitted, change.path);
      }
    }
  }

  // An unfinished merge may stage a file outside a sparse checkout, where no patch finds it.
  void add_only_staged(const Git& git, const std::string& head) {
    for (const ChangedPath& change : list_staged(git, head)) {
      if (skipped_.contains(change.path) && !dirty_.contains(change.path) &&
          !listing_.has(Mark::kCommitted, change.path) &&
          !views::try_open_beneath(view_.get(), change.path, O_PATH | O_NOFOLLOW)) {
        listing_.add(Mark::kLost, change.path);
      }
    }
  }

  const ViewRepositories& repositories_;
  const views::Baseline& baseline_;
  bool is_safe_;
  sys::Fd view_ = sys::open_directory(AT_FDCWD, repositories_.view);
  std::set<digest::Digest> input_contents_;
  std::string old_tips_;
  std::set<std::string> met_;
  std::set<std::string> dirty_{repositories_.dirty_paths.begin(), repositories_.dirty_paths.end()};
  std::map<std::string, std::string> skipped_;  // as a sparse checkout does, each with its blob
  Listing listing_;
  Work work_;
};

}  // namespace

ListedView list_view(const ViewRepositories& repositories, const views::Baseline& baseline) {
  return ViewLister(repositories, baseline).run();
}

}  // namespace runwax::git
