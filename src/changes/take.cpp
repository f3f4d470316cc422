#include "runwax/changes/take.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_set>

#include "build_output.hpp"
#include "pair.hpp"
#include "runwax/changes/originals.hpp"
#include "runwax/git/program.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/work.hpp"

namespace runwax::changes {
namespace {

using git::Mark;
using views::Entry;

constexpr size_t kFilesWorthThreads = 256;
constexpr size_t kMostOmissionsNamed = 20;
constexpr uint64_t kSectionBytes = 256;  // of a patch, beside its names and its content

size_t count_path_bytes(const views::Entries& entries) {
  size_t bytes = 0;
  for (const Entry& entry : entries) {
    bytes += entry.path.size();
  }
  return bytes;
}

class Taker {
 public:
  Taker(const Input& input, int view, const TakeBounds& bounds, git::Listing listing)
      : baseline_(input), view_(view), bounds_(bounds), listing_(std::move(listing)) {}

  Taken run(const TakeFiles& files, Secrets secrets) {
    const views::Entries now = list_view();
    std::vector<Pair> pairs = pair_up(now);
    const views::Entries moved = find_moved_into_ignored(pairs, now);
    add_new(pairs, moved);
    std::erase_if(pairs, [&](const Pair& pair) {
      return pair.after == nullptr && listing_.has(Mark::kSkipped, pair.path());
    });
    drop_unchanged(pairs);
    drop_unpatchable(pairs);
    drop_largest(pairs);
    if (bounds_.is_live) {
      hold_still(pairs);
    }
    for (const std::string& path : newly_ignored_) {
      omit(path, "ignored by a rule of the run's own");
    }
    for (const std::string& path : listing_.all(Mark::kLost)) {
      omit(path.empty() ? "notes or other refs" : path, "only the view's git had it");
    }
    Taken taken{.digest = write_patch(pairs, files.patch),
                .files = pairs.size(),
                .omitted = omitted_,
                .secrets = secrets_in(pairs, secrets)};
    // Otherwise a path may hold a value, and the change set passes nowhere anyway.
    if (taken.secrets.empty()) {
      taken.protect = protect_unseen(baseline_, listing_, view_, pairs);
    }
    try {
      write_originals(pairs, files.originals, secrets);
    } catch (const sys::Error&) {
      taken.has_originals = false;
    }
    return taken;
  }

 private:
  void omit(const std::string& path, std::string_view reason) {
    const std::scoped_lock lock(mutex_);
    if (++omitted_ <= kMostOmissionsNamed) {
      omissions_.push_back(fmt::format("{} ({})", path, reason));
    }
  }

  bool omit_if(bool is_omitted, const std::string& path, std::string_view reason) {
    if (is_omitted) {
      omit(path, reason);
    }
    return is_omitted;
  }

  views::Entries list_view() {
    make_readable(".", sys::stat_fd(view_).st_mode & ALLPERMS, S_IRUSR | S_IXUSR);
    return views::list_tree(
        view_, {.label = "the view",
                .cross_mounts = false,
                .keep = [&](const Entry& entry) { return keep(entry); },
                .too_deep = [&](const Entry& entry) { omit(entry.path, "too deep"); }});
  }

  bool keep(const Entry& entry) {
    if (views::name_of(entry.path) == ".git") {
      omit_if(is_unknown_history(entry), entry.path, "the commits of a new repository");
      return false;
    }
    const Entry* const old = views::find_entry(baseline_.entries, entry.path);
    const bool is_old = old != nullptr && old->is_directory() == entry.is_directory();
    if (is_old) {
      make_readable(entry);
    }
    return is_old ||
           (keep_new(entry) && !omit_if(!has_room_for(entry), entry.path, "too many files"));
  }

  // The input's own entries always have it, so a flood of new ones costs no edit.
  bool has_room_for(const Entry& entry) {
    return ++entries_ < views::kMaxEntries &&
           (path_bytes_ += entry.path.size()) <= views::kMaxTotalPathBytes;
  }

  // git decides. Where it has no answer, the rules that the view began with do.
  bool keep_new(const Entry& entry) {
    const bool is_answered = listing_.answers_for(entry.path);
    const bool is_seen = is_answered && listing_.has(Mark::kSeen, entry.path);
    if (baseline_.copied_ignored.contains(entry.path)) {
      omit_if(listing_.has(Mark::kTracked, entry.path), entry.path,
              "an ignored file of the host's");
      return false;
    }
    if (!is_seen && baseline_.ignored.exclude(entry.path, entry.is_directory())) {
      ignored_any_ = true;
      return false;
    }
    // It could replace a file that the workload never saw. It is work all the same, so it counts.
    if (baseline_.hidden.match(entry.path, entry.is_directory())) {
      omit_if(!is_as_on_the_host(entry.path), entry.path, "hidden");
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
        omit_if(!entry.is_directory() && baseline_.ignored.exclude(entry.path, false), entry.path,
                "hidden");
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
    if ((permissions & needed) != needed && !bounds_.is_live) {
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

  // Comparing is several times quicker than hashing.
  [[nodiscard]] bool is_stored_at(uint64_t offset, const Content& content) const {
    bool same = true;
    content.read([&](std::string_view piece) {
      Content::of_range(baseline_.store.get(), offset, same ? piece.size() : 0)
          .read([&](std::string_view stored) {
            same = same && piece.starts_with(stored);
            piece.remove_prefix(stored.size());
            offset += stored.size();
          });
    });
    return same;
  }

  [[nodiscard]] bool is_unchanged(const Pair& pair) const {
    if (bounds_.is_live && pair.before->inode == pair.after->inode &&
        pair.before->has_time(pair.after->modified)) {
      return true;
    }
    try {
      sys::Fd file;
      return is_stored_at(pair.before->offset, in_view(pair.after, file).content);
    } catch (const sys::Error&) {
      if (!bounds_.is_live) {
        throw;
      }
      return false;
    }
  }

  // A patch reads each file more than once.
  void hold_still(std::vector<Pair>& pairs) {
    for (Pair& pair : pairs) {
      try {
        if (sys::Fd file; pair.after != nullptr) {
          held_[pair.after] = in_view(pair.after, file).content.text();
        }
      } catch (const sys::Error&) {
        pair.dropped = true;
        omit(pair.path(), "it was being written");
      }
    }
    std::erase_if(pairs, [](const Pair& pair) { return pair.dropped; });
  }

  // At the end every file is read: a write through a shared mapping can leave all of its times as
  // they were.
  void drop_unchanged(std::vector<Pair>& pairs) const {
    std::vector<Pair*> alike;
    uint64_t bytes = 0;
    for (Pair& pair : pairs) {
      if (pair.before != nullptr && pair.after != nullptr &&
          pair.before->kind == pair.after->kind && pair.before->size == pair.after->size) {
        alike.push_back(&pair);
        bytes += pair.after->size;
      }
    }
    views::Progress progress("looking for changes", bytes);
    views::for_each_index(alike.size(), alike.size() >= kFilesWorthThreads, [&](size_t index) {
      Pair& pair = *alike[index];
      pair.dropped = is_unchanged(pair);
      progress.advance(pair.after->size);
    });
    std::erase_if(pairs, [](const Pair& pair) { return pair.dropped; });
  }

  void drop_unpatchable(std::vector<Pair>& pairs) {
    std::erase_if(pairs, [&](const Pair& pair) {
      const auto refused = [&](const Entry* entry) {
        return entry != nullptr && !can_be_patched(from_top(entry->path), mode_of(entry->kind));
      };
      return omit_if(refused(pair.before) || refused(pair.after), pair.path(),
                     "a path that git refuses") ||
             omit_if(listing_.has(Mark::kUnconverted, pair.path()), pair.path(),
                     "a version that only the host's filter can read");
    });
  }

  void drop_largest(std::vector<Pair>& pairs) {
    const bool counts_old = bounds_.room != UINT64_MAX;
    const auto cost = [&](const Pair* pair) {
      const uint64_t old = pair->before != nullptr ? pair->before->size : 0;
      return pair->new_size() + (counts_old ? old + kSectionBytes + 4 * pair->path().size() : 0);
    };
    std::vector<Pair*> by_size;
    by_size.reserve(pairs.size());
    for (Pair& pair : pairs) {
      by_size.push_back(&pair);
    }
    std::ranges::stable_sort(by_size, {}, cost);
    uint64_t bytes_left = std::min(bounds_.max_bytes, bounds_.room);
    for (Pair* pair : by_size) {
      pair->dropped = cost(pair) > bytes_left;
      bytes_left -= pair->dropped ? 0 : cost(pair);
    }
    std::erase_if(
        pairs, [&](const Pair& pair) { return omit_if(pair.dropped, pair.path(), "too large"); });
  }

  [[nodiscard]] digest::Digest write_patch(const std::vector<Pair>& pairs, int patch) const {
    uint64_t bytes = 0;
    for (const Pair& pair : pairs) {
      bytes += pair.new_size();
    }
    views::Progress progress("writing the change set", bytes);
    digest::Hasher hasher;
    BufferedFile output(patch);
    for (const Pair& pair : pairs) {
      sys::Fd file;
      write_file_patch(
          from_top(pair.path()), in_baseline(pair.before), in_view(pair.after, file),
          [&](std::string_view piece) {
            hasher.update(piece);
            output.write(piece);
          },
          baseline_.id_size);
      progress.advance(pair.new_size());
    }
    output.flush();
    return hasher.finish();
  }

  void write_originals(const std::vector<Pair>& pairs, int file, Secrets secrets) const {
    BufferedFile buffered(file);
    const Sink output = [&](std::string_view bytes) { buffered.write(bytes); };
    std::set<std::string> changed;
    std::map<std::string_view, git::Words> lists{
        {kLetGo, listing_.all(Mark::kLetGo)}, {kOnlyCommitted, listing_.all(Mark::kOnlyCommitted)}};
    for (const Pair& pair : pairs) {
      const std::string& path = *changed.insert(pair.path()).first;
      if (pair.before != nullptr) {
        write_original(from_top(path), in_baseline(pair.before).content, output);
      } else if (listing_.has(Mark::kTracked, path) && baseline_.ignored.exclude(path, false)) {
        lists[kForced].push_back(path);
      }
      if (pair.after == nullptr && baseline_.uncommitted.contains(path)) {
        lists[kUncommitted].push_back(path);
      }
    }
    for (const std::string& path : listing_.all(Mark::kCommitted)) {
      if (!changed.contains(path) && (views::find_entry(baseline_.entries, path) != nullptr ||
                                      !views::try_open_beneath(view_, path, O_PATH | O_NOFOLLOW))) {
        lists[kUndone].push_back(path);
      }
    }
    for (auto& [name, paths] : lists) {
      std::ranges::transform(paths, paths.begin(),
                             [&](const std::string& path) { return from_top(path); });
      write_original(name, Content::of_text(git::as_records(paths)), output);
    }
    std::set<std::string> found;
    const Content omissions = Content::of_text(git::as_records(omissions_));
    find_secrets(secrets, omissions, found);
    write_original(kOmissions, found.empty() ? omissions : Content(), output);
    buffered.flush();
  }

  [[nodiscard]] std::string from_top(const std::string& path) const {
    return views::child_path(baseline_.prefix, path);
  }

  [[nodiscard]] std::vector<std::string> secrets_in(const std::vector<Pair>& pairs,
                                                    Secrets secrets) const {
    std::set<std::string> found;
    for (size_t index = 0; index < pairs.size() && found.size() < secrets.size(); ++index) {
      const Pair& pair = pairs[index];
      sys::Fd file;
      find_secrets(secrets, Content::of_text(pair.path()), found);
      find_secrets(secrets, in_baseline(pair.before).content, found);
      find_secrets(secrets, in_view(pair.after, file).content, found);
    }
    return {found.begin(), found.end()};
  }

  [[nodiscard]] Version in_baseline(const Entry* entry) const {
    if (entry == nullptr) {
      return {};
    }
    return {mode_of(entry->kind),
            Content::of_range(baseline_.store.get(), entry->offset, entry->size)};
  }

  // The content is read through `file`.
  Version in_view(const Entry* entry, sys::Fd& file) const {
    if (entry == nullptr) {
      return {};
    }
    if (const auto held = held_.find(entry); held != held_.end()) {
      return {mode_of(entry->kind), Content::of_text(held->second)};
    }
    // A view is nodev, so even an entry that was replaced is harmless to open.
    file = views::try_open_beneath(
        view_, entry->path, O_NOFOLLOW | (entry->is_file() ? O_RDONLY | O_NONBLOCK : O_PATH));
    if (!file) {
      const int code = errno;
      sys::fail_with(code, "read {} in the view", sys::printable(entry->path));
    }
    return {mode_of(entry->kind), entry->is_file()
                                      ? Content::of_range(file.get(), 0, entry->size)
                                      : Content::of_text(sys::read_link(file.get(), ""))};
  }

  const Input& baseline_;
  int view_;
  TakeBounds bounds_;
  std::map<const Entry*, std::string> held_;  // the content of a live view's changed files
  std::atomic<size_t> entries_ = baseline_.entries.size();
  std::atomic<size_t> path_bytes_ = count_path_bytes(baseline_.entries);
  git::Listing listing_;
  std::mutex mutex_;
  std::set<std::string> newly_ignored_;  // work that the workload's own rules hide from git
  std::atomic<bool> ignored_any_ = false;
  uint64_t omitted_ = 0;
  git::Words omissions_;
};

}  // namespace

Taken take_changes(const Input& input, int view, const TakeBounds& bounds, const TakeFiles& files,
                   Secrets secrets) {
  const std::string listing = files.listing < 0 ? "" : git::read_memory_file(files.listing);
  return Taker(input, view, bounds, git::Listing::parse(listing)).run(files, secrets);
}

}  // namespace runwax::changes
