#include "replay.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "runwax/git/commits.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/entry_list.hpp"

namespace runwax::git {
namespace {

class Replayer {
 public:
  Replayer(const Git& repository, const MadeRepository& made, const LeftWork& work)
      : git_(repository.with({"GIT_WORK_TREE=" + make_temporary_directory("worktree"),
                              "GIT_COMMITTER_NAME=runwax", "GIT_COMMITTER_EMAIL="})),
        made_(made),
        work_(work),
        listed_(parse_refs(work.refs)) {
    git_.directory = make_temporary_directory("worktree");
  }

  std::string run() {
    const std::vector<Ref> first = parse_refs(list_refs(git_, {"refs/heads"}));
    const std::vector<Ref> bundled =
        work_.bundle < 0 ? std::vector<Ref>() : unbundle(git_, work_.bundle).refs;
    const auto refs = move_refs(first, bundled);
    push_stashes(bundled);
    move_head(refs, first.at(0).target);
    if (work_.head != made_.head) {
      // A merge that was unfinished on the host is over.
      for (const Ref& ref : first) {
        if (ref.is_of_unfinished_merge()) {
          sys::remove_tree(AT_FDCWD, git_.line({"rev-parse", "--git-path", ref.name}));
        }
      }
    }
    const std::vector<ChangedPath> committed = list_changes_between(git_, made_.head, work_.head);
    unstage_what_is_stale();
    follow_commits_in_index(committed);
    add_to_index();
    return check_out(committed);
  }

 private:
  // A save lists the branches and bundles them at different instants, so the bundle wins.
  [[nodiscard]] std::map<std::string, std::string> move_refs(
      const std::vector<Ref>& first, const std::vector<Ref>& bundled) const {
    std::map<std::string, std::string> refs;
    const std::vector<Ref>& branches = listed_.empty() ? first : listed_;
    Words ids;
    std::ranges::transform(branches, std::back_inserter(ids),
                           [](const Ref& ref) { return ref.id + "^{commit}"; });
    ids = git_.resolve(ids);
    for (size_t at = 0; at < branches.size(); ++at) {
      if (branches[at].name.starts_with(kBranches)) {
        refs[branches[at].name] = branches[at].target.empty() ? ids[at] : "";
      }
    }
    for (const Ref& ref : bundled) {
      if (ref.name.starts_with(kDetached)) {
        // Only a log named it, and as a branch it is bundled again.
        std::string name = std::string(kBranches) + short_name(ref);
        while (!refs.try_emplace(name, ref.id).second) {
          name += '-';
        }
      } else if (ref.name.starts_with("refs/") && !ref.name.starts_with(kStashes)) {
        refs[ref.name] = ref.id;
      }
    }
    std::string deletions;
    for (const Ref& ref : first) {
      if (ref.name.starts_with(kBranches) && !refs.contains(ref.name)) {
        deletions += fmt::format("delete {}\n", ref.name);
      }
    }
    std::string updates;
    for (const auto& [name, id] : refs) {
      updates += id.empty() ? "" : fmt::format("update {} {}\n", name, id);
    }
    // Apart, since `a` may have made way for `a/b`.
    for (const std::string& orders : {deletions, updates}) {
      if (!orders.empty()) {
        git_.run({"update-ref", "--no-deref", "--stdin"}, orders);
      }
    }
    return refs;
  }

  void push_stashes(const std::vector<Ref>& bundled) const {
    for (const Ref& ref : std::views::reverse(bundled)) {
      if (ref.name.starts_with(kStashes)) {
        const std::string subject(
            sys::trim(git_.run({"rev-list", "--no-commit-header", "--format=%s", "-1", ref.id})));
        git_.run({"update-ref", "--create-reflog", "-m", subject.empty() ? "stash" : subject,
                  "refs/stash", ref.id});
      }
    }
  }

  // The receipt names the commit, and the list only chooses among the branches that are at it.
  void move_head(const std::map<std::string, std::string>& refs, const std::string& first) const {
    std::string branch = listed_.empty() ? first : listed_[0].target;
    const bool is_unborn = listed_.empty() ? work_.head.empty() : listed_[0].id.empty();
    const auto is_at_head = [&](const auto& ref) {
      return ref.first.starts_with(kBranches) && ref.second == work_.head;
    };
    if (const auto own = refs.find(branch);
        !branch.empty() && (own == refs.end() ? !is_unborn : !is_at_head(*own))) {
      const auto other = std::ranges::find_if(refs, is_at_head);
      branch = other == refs.end() ? "" : other->first;
    }
    if (!branch.empty()) {
      git_.run({"symbolic-ref", "HEAD", branch});
    } else if (!work_.head.empty()) {
      git_.run({"update-ref", "--no-deref", "HEAD", work_.head});
    }
  }

  // What the host had staged stays so until the line commits, or changes that file. A new file that
  // is still there stays tracked.
  void unstage_what_is_stale() const {
    const bool has_moved = work_.head != made_.head;
    const std::string first = or_empty_tree(git_, made_.head);
    Words stale;
    for (const ChangedPath& staged : list_staged(git_, first)) {
      const bool is_removed = std::ranges::binary_search(work_.removed, staged.path);
      const bool is_written = std::ranges::binary_search(work_.written, staged.path);
      const bool is_new = staged.old_mode == kNoMode && staged.new_mode != kNoMode;
      const bool is_there = !is_removed && views::find_entry(*work_.input, staged.path) != nullptr;
      if (is_new ? !is_there : has_moved || is_removed || is_written) {
        stale.push_back(staged.path);
      }
    }
    if (!stale.empty()) {
      git_.with({"GIT_LITERAL_PATHSPECS=1"})
          .run({"reset", "-q", "--pathspec-from-file=-", "--pathspec-file-nul", first},
               as_records(stale));
    }
  }

  void follow_commits_in_index(const std::vector<ChangedPath>& committed) const {
    const std::string nothing(made_.id_size(), '0');
    std::string records;
    for (const ChangedPath& change : committed) {
      records += index_record(change.new_mode, change.new_id, change.path);
    }
    for (const std::string& path : work_.let_go) {
      records += index_record("0", nothing, path);
    }
    if (records.empty()) {
      return;
    }
    std::set<std::string> skipped(work_.only_committed.begin(), work_.only_committed.end());
    for_each_in_index([&](const IndexEntry& entry) {
      if (entry.is_skipped()) {
        skipped.emplace(entry.path);
      }
    });
    git_.run({"update-index", "-z", "--index-info"}, records);
    Words marked;
    if (!skipped.empty()) {
      for_each_in_index([&](const IndexEntry& entry) {
        if (skipped.contains(std::string(entry.path))) {
          marked.emplace_back(entry.path);
        }
      });
      git_.run({"update-index", "--skip-worktree", "-z", "--stdin"}, as_records(marked));
    }
  }

  // Untracked, one that git ignores would drop out of the next patch.
  void add_to_index() const {
    std::map<std::string_view, const views::Entry*> missing;
    for (const views::Entry& entry : work_.added) {
      missing[entry.path] = &entry;
    }
    if (!missing.empty()) {
      for_each_in_index([&](const IndexEntry& entry) { missing.erase(entry.path); });
    }
    Words paths;
    for (const auto& [path, entry] : missing) {
      write_to_worktree(*entry);
      paths.emplace_back(path);
    }
    if (!paths.empty()) {
      git_.with_settings({"core.safecrlf=false"})
          .run({"update-index", "--add", "--replace", "-z", "--stdin"}, as_records(paths));
    }
  }

  [[nodiscard]] std::string check_out(const std::vector<ChangedPath>& committed) const {
    const std::set<std::string> wanted(work_.to_check_out.begin(), work_.to_check_out.end());
    std::string entries;
    for (const ChangedPath& change : committed) {
      const auto mode = sys::parse_number<mode_t>(change.new_mode, 8).value_or(0);
      if (!wanted.contains(change.path)) {
        continue;
      }
      if (!S_ISREG(mode) && !S_ISLNK(mode)) {
        entries += views::format_entry({.path = change.path, .kind = views::Kind::kDirectory});
        continue;
      }
      views::Entry entry{.path = change.path,
                         .kind = views::kind_of(mode),
                         .permissions = static_cast<uint16_t>(mode & ACCESSPERMS),
                         .offset = static_cast<uint64_t>(::lseek(work_.contents, 0, SEEK_END))};
      ::clock_gettime(CLOCK_REALTIME_COARSE, &entry.modified);
      digest::Hasher hasher;
      git_.run_into({"cat-file", "blob", change.new_id}, "", [&](std::string_view bytes) {
        hasher.update(bytes);
        sys::write_all(work_.contents, bytes);
        entry.size += bytes.size();
      });
      entry.digest = hasher.finish();
      entries += views::format_entry(entry);
    }
    return entries;
  }

  void for_each_in_index(const std::function<void(const IndexEntry&)>& take) const {
    const std::string index = git_.run({"ls-files", "-z", "--stage", "-v"});
    std::ranges::for_each(parse_index(index), take);
  }

  void write_to_worktree(const views::Entry& entry) const {
    const std::string place = sys::join_path(git_.directory, entry.path);
    sys::make_directories(sys::parent_path(place), 0755);
    if (!entry.is_file()) {
      const std::string target = views::read_text(work_.contents, entry.offset, entry.size);
      sys::check(::symlink(target.c_str(), place.c_str()), "make a symlink");
      return;
    }
    const sys::Fd file =
        sys::open_file(AT_FDCWD, place, O_WRONLY | O_CREAT, entry.permissions | S_IRUSR);
    views::read_range(work_.contents, entry.offset, entry.size,
                      [&](std::string_view bytes) { sys::write_all(file.get(), bytes); });
  }

  Git git_;
  const MadeRepository& made_;
  const LeftWork& work_;
  std::vector<Ref> listed_;
};

}  // namespace

std::string replay_work(const Git& repository, const MadeRepository& made, const LeftWork& work) {
  return Replayer(repository, made, work).run();
}

}  // namespace runwax::git
