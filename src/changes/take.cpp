#include "runwax/changes/take.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <unordered_set>

#include "pair.hpp"
#include "runwax/changes/patch.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/work.hpp"

namespace runwax::changes {
namespace {

using views::Entry;

constexpr size_t kFilesWorthThreads = 256;
constexpr size_t kMaxCacheIgnoreBytes = 4096;
constexpr std::array<std::string_view, 10> kVirtualenvNames{
    "bin",   "etc",        "include",      "lib",        "lib64",
    "share", "pyvenv.cfg", "CACHEDIR.TAG", ".gitignore", ".lock"};

class Taker {
 public:
  Taker(const views::Baseline& baseline, int view) : baseline_(baseline), view_(view) {}

  Taken run(uint64_t max_bytes, int patch, Secrets secrets) {
    const views::Entries now = list_view();
    std::vector<Pair> pairs = pair_up(now);
    const views::Entries moved = find_moved_into_ignored(pairs, now);
    add_new(pairs, moved);
    drop_unchanged(pairs);
    drop_unpatchable(pairs);
    drop_largest(pairs, max_bytes);
    Taken taken{.digest = write_patch(pairs, patch),
                .files = pairs.size(),
                .omitted = omitted_,
                .secrets = secrets_in(pairs, secrets)};
    // Otherwise a path may hold a value, and the change set passes nowhere anyway.
    if (taken.secrets.empty()) {
      taken.protect = protect_unseen(baseline_, view_, pairs);
    }
    return taken;
  }

 private:
  views::Entries list_view() {
    make_readable(".", sys::stat_fd(view_).st_mode & ALLPERMS, S_IRUSR | S_IXUSR);
    return views::list_tree(view_, {.label = "the view",
                                    .cross_mounts = false,
                                    .keep = [&](const Entry& entry) { return keep(entry); },
                                    .too_deep = [&](const Entry&) { ++omitted_; }});
  }

  bool keep(const Entry& entry) {
    if (views::name_of(entry.path) == ".git") {
      return false;
    }
    const Entry* const old = views::find_entry(baseline_.entries, entry.path);
    const bool is_new = old == nullptr || old->is_directory() != entry.is_directory();
    if (is_new && baseline_.ignored.exclude(entry.path, entry.is_directory())) {
      ignored_any_ = true;
      return false;
    }
    // It could replace a file that the workload never saw. It is work all the same, so it counts.
    if (is_new && baseline_.hidden.match(entry.path, entry.is_directory())) {
      omitted_ += is_as_on_the_host(entry.path) ? 0 : 1;
      return false;
    }
    make_readable(entry);
    if (is_new && is_tool_output(entry)) {
      ignored_any_ = true;
      return false;
    }
    return true;
  }

  [[nodiscard]] bool is_as_on_the_host(const std::string& hidden_path) const {
    const auto known = baseline_.hidden_files.find(hidden_path);
    return known != baseline_.hidden_files.end() &&
           known->second == views::digest_of_small_file(view_, hidden_path);
  }

  // A virtual environment may share its directory with source, as after `python -m venv .`.
  [[nodiscard]] bool is_tool_output(const Entry& entry) const {
    const std::string parent(views::parent_of(entry.path));
    if (sys::contains(kVirtualenvNames, views::name_of(entry.path)) && !parent.empty() &&
        views::find_entry(baseline_.entries, parent) == nullptr &&
        is_marked(parent, "pyvenv.cfg")) {
      return true;
    }
    return entry.is_directory() && is_marked(entry.path, "CACHEDIR.TAG") &&
           !is_marked(entry.path, "pyvenv.cfg");
  }

  // pytest, mypy, ruff and virtual environments mark their directory, and make git ignore it whole.
  [[nodiscard]] bool is_marked(const std::string& directory, const char* mark) const {
    const auto open = [&](const char* name) {
      return views::try_open_regular(view_, views::child_path(directory, name));
    };
    const sys::Fd rules = open(mark) ? open(".gitignore") : sys::Fd();
    if (!rules) {
      return false;
    }
    std::string text;
    views::read_range(rules.get(), 0, kMaxCacheIgnoreBytes,
                      [&](std::string_view bytes) { text += bytes; });
    const std::vector<std::string_view> lines = sys::split(text, '\n');
    return text.size() < kMaxCacheIgnoreBytes && !lines.empty() && lines.back() == "*";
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
        omitted_ += !entry.is_directory() && baseline_.ignored.exclude(entry.path, false) ? 1 : 0;
        return false;
      }
      make_readable(entry);
      return true;
    };
    views::Entries found = views::list_tree(view_, {.label = "the view",
                                                    .cross_mounts = false,
                                                    .keep = leads_to_moved,
                                                    .too_deep = [](const Entry&) {}});
    std::erase_if(found, [](const Entry& entry) { return entry.is_directory(); });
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
    if ((permissions & needed) != needed) {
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

  // Every file is read: a write through a shared mapping can leave all of its times as they were.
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
      sys::Fd file;
      pair.dropped = is_stored_at(pair.before->offset, in_view(pair.after, file).content);
      progress.advance(pair.after->size);
    });
    std::erase_if(pairs, [](const Pair& pair) { return pair.dropped; });
  }

  void drop_unpatchable(std::vector<Pair>& pairs) {
    omitted_ += std::erase_if(pairs, [](const Pair& pair) {
      const auto refused = [](const Entry* entry) {
        return entry != nullptr && !can_be_patched(entry->path, mode_of(entry->kind));
      };
      return refused(pair.before) || refused(pair.after);
    });
  }

  void drop_largest(std::vector<Pair>& pairs, uint64_t bytes_left) {
    std::vector<Pair*> by_size;
    by_size.reserve(pairs.size());
    for (Pair& pair : pairs) {
      by_size.push_back(&pair);
    }
    std::stable_sort(by_size.begin(), by_size.end(), [](const Pair* one, const Pair* other) {
      return one->new_size() < other->new_size();
    });
    for (Pair* pair : by_size) {
      pair->dropped = pair->new_size() > bytes_left;
      bytes_left -= pair->dropped ? 0 : pair->new_size();
    }
    omitted_ += std::erase_if(pairs, [](const Pair& pair) { return pair.dropped; });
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
      write_file_patch(pair.path(), in_baseline(pair.before), in_view(pair.after, file),
                       [&](std::string_view piece) {
                         hasher.update(piece);
                         output.write(piece);
                       });
      progress.advance(pair.new_size());
    }
    output.flush();
    return hasher.finish();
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

  const views::Baseline& baseline_;
  int view_;
  std::atomic<bool> ignored_any_ = false;
  std::atomic<uint64_t> omitted_ = 0;
};

}  // namespace

Taken take_changes(const views::Baseline& baseline, int view, uint64_t max_bytes, int patch,
                   Secrets secrets) {
  return Taker(baseline, view).run(max_bytes, patch, secrets);
}

}  // namespace runwax::changes
