#include "view_walk.hpp"

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "build_output.hpp"
#include "runwax/sys/file.hpp"

namespace runwax::changes {
namespace {

using git::Mark;
using views::Entry;

constexpr size_t kMostOmissionsNamed = 20;

size_t count_path_bytes(const views::Entries& entries) {
  size_t bytes = 0;
  for (const Entry& entry : entries) {
    bytes += entry.path.size();
  }
  return bytes;
}

class Walker {
 public:
  Walker(const Input& baseline, int view, const git::Listing& listing, bool is_live,
         Omissions& omissions)
      : baseline_(baseline),
        view_(view),
        listing_(listing),
        is_live_(is_live),
        omissions_(omissions) {}

  Walked run() {
    Walked walked{.seen = list_view()};
    walked.pairs = pair_up(walked.seen);
    walked.moved = find_moved_into_ignored(walked.pairs, walked.seen);
    add_new(walked.pairs, walked.moved);
    for (const std::string& path : newly_ignored_) {
      omissions_.add(path, "ignored by a rule of the run's own");
    }
    return walked;
  }

 private:
  views::Entries list_view() {
    make_readable(".", sys::stat_fd(view_).st_mode & ALLPERMS, S_IRUSR | S_IXUSR);
    return views::list_tree(
        view_, {.label = "the view",
                .cross_mounts = false,
                .keep = [&](const Entry& entry) { return keep(entry); },
                .too_deep = [&](const Entry& entry) { omissions_.add(entry.path, "too deep"); }});
  }

  bool keep(const Entry& entry) {
    if (views::name_of(entry.path) == ".git") {
      omissions_.add_if(is_unknown_history(entry), entry.path, "the commits of a new repository");
      return false;
    }
    const Entry* const old = views::find_entry(baseline_.entries, entry.path);
    const bool is_old = old != nullptr && old->is_directory() == entry.is_directory();
    if (is_old) {
      make_readable(entry);
    }
    return is_old || (keep_new(entry) &&
                      !omissions_.add_if(!has_room_for(entry), entry.path, "too many files"));
  }

  // The input's own entries always have it, so a flood of new ones costs no edit.
  bool has_room_for(const Entry& entry) {
    return ++entries_ < views::kMaxEntries &&
           (path_bytes_ += entry.path.size()) <= views::kMaxTotalPathBytes;
  }

  // git decides. Where it has no answer, the rules that the view began with do.
  bool keep_new(const Entry& entry) {
    const bool is_answered = listing_.answers_for(entry.path);
    const bool is_seen = listing_.has(Mark::kSeen, entry.path);
    if (baseline_.copied_ignored.contains(entry.path)) {
      omissions_.add_if(listing_.has(Mark::kTracked, entry.path), entry.path,
                        "an ignored file of the host's");
      return false;
    }
    if (!is_seen && baseline_.ignored.exclude(entry.path, entry.is_directory())) {
      ignored_any_ = true;
      return false;
    }
    // It could replace a file that the workload never saw. It is work all the same, so it counts.
    if (baseline_.hidden.match(entry.path, entry.is_directory())) {
      omissions_.add_if(!is_as_on_the_host(entry.path), entry.path, "hidden");
      return false;
    }
    make_readable(entry);
    if (is_seen) {
      return true;
    }
    if (is_marked_as_output(baseline_, view_, entry) ||
        (is_answered && is_named_as_output(entry))) {
      ignored_any_ = true;
      return false;
    }
    if (!is_answered || entry.is_directory()) {
      return true;
    }
    const std::scoped_lock lock(mutex_);
    ignored_any_ = true;
    newly_ignored_.insert(entry.path);
    return false;
  }

  // Commits in a repository that the workload began where git was not asked.
  [[nodiscard]] bool is_unknown_history(const Entry& git) const {
    const std::string_view top = views::parent_of(git.path);
    const sys::Fd branches =
        views::try_open_beneath(view_, git.path + "/refs/heads", O_RDONLY | O_DIRECTORY);
    return !listing_.has(Mark::kAnswered, top) && !listing_.has(Mark::kUnanswered, top) &&
           !baseline_.repositories.contains(std::string(top)) && branches &&
           (!sys::list_directory(branches.get()).empty() ||
            views::try_open_regular(view_, git.path + "/packed-refs"));
  }

  [[nodiscard]] bool is_as_on_the_host(const std::string& hidden_path) const {
    const auto known = baseline_.hidden_files.find(hidden_path);
    return known != baseline_.hidden_files.end() &&
           known->second == views::digest_of_small_file(view_, hidden_path);
  }

  // A moved file is not new. Without these, renaming a directory would delete its ignored files.
  [[nodiscard]] views::Entries find_moved_into_ignored(const std::vector<Pair>& pairs,
                                                       const views::Entries& now) {
    std::unordered_set<uint64_t> inodes;
    for (const Pair& pair : pairs) {
      if (pair.after == nullptr) {
        inodes.insert(pair.before->inode);
      }
    }
    for (const auto& [path, inode] : baseline_.inherited) {
      if (inode != 0 && views::find_entry(now, path) == nullptr &&
          !views::try_open_beneath(view_, path, O_PATH | O_NOFOLLOW)) {
        inodes.insert(inode);
      }
    }
    if (inodes.empty() || !ignored_any_) {
      return {};
    }
    const auto leads_to_moved = [&](const Entry& entry) {
      const bool wanted = entry.is_directory() ||
                          (inodes.contains(entry.inode) &&
                           views::find_entry(now, entry.path) == nullptr && !born_later(entry));
      if (!wanted || views::name_of(entry.path) == ".git") {
        return false;
      }
      if (baseline_.hidden.match(entry.path, entry.is_directory())) {
        // Otherwise it has been counted.
        omissions_.add_if(!entry.is_directory() && baseline_.ignored.exclude(entry.path, false),
                          entry.path, "hidden");
        return false;
      }
      make_readable(entry);
      return !baseline_.copied_ignored.contains(entry.path);
    };
    views::Entries found = views::list_tree(view_, {.label = "the view",
                                                    .cross_mounts = false,
                                                    .keep = leads_to_moved,
                                                    .too_deep = [](const Entry&) {}});
    std::erase_if(found, [](const Entry& entry) { return entry.is_directory(); });
    for (const Entry& entry : found) {
      newly_ignored_.erase(entry.path);
    }
    return found;
  }

  // A disk's filesystem gives a deleted file's inode to the next new one.
  [[nodiscard]] bool born_later(const Entry& entry) const {
    struct statx status{};
    return ::statx(view_, entry.path.c_str(), AT_SYMLINK_NOFOLLOW, STATX_BTIME, &status) == 0 &&
           (status.stx_mask & STATX_BTIME) != 0 &&
           std::pair<int64_t, int64_t>(status.stx_btime.tv_sec, status.stx_btime.tv_nsec) >
               std::pair<int64_t, int64_t>(baseline_.filled.tv_sec, baseline_.filled.tv_nsec);
  }

  static void add_new(std::vector<Pair>& pairs, const views::Entries& entries) {
    for (const Entry& entry : entries) {
      pairs.push_back({.after = &entry});
    }
    std::inplace_merge(
        pairs.begin(), pairs.end() - std::ssize(entries), pairs.end(),
        [](const Pair& one, const Pair& other) { return one.path() < other.path(); });
  }

  void make_readable(const Entry& entry) const {
    if (entry.kind != views::Kind::kSymlink) {
      make_readable(entry.path, entry.permissions, S_IRUSR | (entry.is_directory() ? S_IXUSR : 0));
    }
  }

  // On NFS our capability counts for nothing, and even the owner is bound by the workload's modes.
  // If this fails, so does the read, which says why.
  void make_readable(const std::string& path, mode_t permissions, mode_t needed) const {
    if ((permissions & needed) != needed && !is_live_) {
      const sys::Fd handle =
          path == "." ? sys::duplicate(view_) : views::try_open_beneath(view_, path, O_PATH);
      ::chmod(sys::fd_path(handle.get()).c_str(), permissions | needed);
    }
  }

  [[nodiscard]] std::vector<Pair> pair_up(const views::Entries& now) const {
    std::vector<Pair> pairs;
    auto before = baseline_.entries.begin();
    auto after = now.begin();
    const auto take = [](auto& entry) { return (entry++)->is_directory() ? nullptr : &entry[-1]; };
    while (before != baseline_.entries.end() || after != now.end()) {
      const bool has_before =
          before != baseline_.entries.end() && (after == now.end() || before->path <= after->path);
      const bool has_after = after != now.end() && (!has_before || before->path == after->path);
      const Pair pair{has_before ? take(before) : nullptr, has_after ? take(after) : nullptr};
      if (pair.before != nullptr || pair.after != nullptr) {
        pairs.push_back(pair);
      }
    }
    return pairs;
  }

  const Input& baseline_;
  int view_;
  const git::Listing& listing_;
  bool is_live_;
  Omissions& omissions_;
  std::atomic<size_t> entries_ = baseline_.entries.size();
  std::atomic<size_t> path_bytes_ = count_path_bytes(baseline_.entries);
  std::atomic<bool> ignored_any_ = false;
  std::mutex mutex_;
  std::set<std::string> newly_ignored_;  // work that the workload's own rules hide from git
};

}  // namespace

void Omissions::add(const std::string& path, std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  if (++count_ <= kMostOmissionsNamed) {
    named_.push_back(fmt::format("{} ({})", path, reason));
  }
}

bool Omissions::add_if(bool is_omitted, const std::string& path, std::string_view reason) {
  if (is_omitted) {
    add(path, reason);
  }
  return is_omitted;
}

Walked walk_view(const Input& baseline, int view, const git::Listing& listing, bool is_live,
                 Omissions& omissions) {
  return Walker(baseline, view, listing, is_live, omissions).run();
}

}  // namespace runwax::changes
