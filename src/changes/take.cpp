#include "runwax/changes/take.hpp"

#include <algorithm>

#include "runwax/changes/originals.hpp"
#include "runwax/git/program.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/work.hpp"
#include "view_walk.hpp"

namespace runwax::changes {
namespace {

using git::Mark;
using views::Entry;

constexpr size_t kFilesWorthThreads = 256;
constexpr uint64_t kMostCostOfSmallEdit = uint64_t{1} << 20;
constexpr uint64_t kSectionBytes = 256;  // of a patch, beside its names and its content

class Taker {
 public:
  Taker(const Input& input, int view, const TakeBounds& bounds, git::Listing listing)
      : baseline_(input), view_(view), bounds_(bounds), listing_(std::move(listing)) {}

  Taken run(const TakeFiles& files, Secrets secrets) {
    Walked walked = walk_view(baseline_, view_, listing_, bounds_.is_live, omissions_);
    std::vector<Pair>& pairs = walked.pairs;
    std::erase_if(pairs, [&](const Pair& pair) {
      return pair.after == nullptr && listing_.has(Mark::kSkipped, pair.path());
    });
    drop_unchanged(pairs);
    drop_unpatchable(pairs);
    const uint64_t room = drop_largest(pairs);
    if (bounds_.is_live) {
      hold_still(pairs);
    }
    for (const std::string& path : listing_.all(Mark::kLost)) {
      omissions_.add(path.empty() ? "notes or other refs" : path, "only the view's git had it");
    }
    Taken taken{.digest = write_patch(pairs, files.patch),
                .files = pairs.size(),
                .omitted = omissions_.count(),
                .secrets = secrets_in(pairs, secrets),
                .lacked_room = lacked_room_,
                .room = room};
    // Otherwise a path may hold a value, and the change set passes nowhere anyway.
    if (taken.secrets.empty()) {
      taken.protect = protect_unseen(baseline_, listing_, view_, pairs);
    }
    Lists lists = make_lists(pairs);
    taken.lists = BranchLists{lists[kUndone], lists[kLetGo]}.digest();
    try {
      write_originals(pairs, lists, files.originals, secrets);
    } catch (const sys::Error&) {
      taken.has_originals = false;
    }
    return taken;
  }

 private:
  using Lists = std::map<std::string_view, git::Words>;

  bool omit_if(bool is_omitted, const Pair& pair, std::string_view reason) {
    if (is_omitted && listing_.has(Mark::kCommitted, pair.path())) {
      omitted_but_committed_.insert(pair.path());
    }
    if (is_omitted && pair.before != nullptr && baseline_.inherited.contains(pair.path())) {
      omitted_but_inherited_.insert(pair.path());
    }
    return omissions_.add_if(is_omitted, pair.path(), reason);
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
        omit_if(true, pair, "it was being written");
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
      return omit_if(refused(pair.before) || refused(pair.after), pair,
                     "a path that git refuses") ||
             omit_if(listing_.has(Mark::kUnconverted, pair.path()), pair,
                     "a version that only the host's filter can read");
    });
  }

  // Gives the cost of those that stay.
  uint64_t drop_largest(std::vector<Pair>& pairs) {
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
    // Small edits come first, or a flood of empty files would take all the room.
    std::ranges::stable_sort(by_size, {}, [&](const Pair* pair) {
      const bool is_edit = pair->before != nullptr && pair->after != nullptr;
      return std::pair(!is_edit || cost(pair) > kMostCostOfSmallEdit, cost(pair));
    });
    const uint64_t most = std::min(bounds_.max_bytes, bounds_.room);
    uint64_t bytes_left = most;
    for (Pair* pair : by_size) {
      pair->dropped = cost(pair) > bytes_left;
      bytes_left -= pair->dropped ? 0 : cost(pair);
    }
    const bool is_by_room = bounds_.room < bounds_.max_bytes;
    const std::string_view reason = !is_by_room       ? "too large"
                                    : bounds_.is_live ? "too large for a save"
                                                      : "no room on the disk";
    const size_t dropped =
        std::erase_if(pairs, [&](const Pair& pair) { return omit_if(pair.dropped, pair, reason); });
    lacked_room_ = is_by_room && dropped > 0;
    return most - bytes_left;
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

  [[nodiscard]] Lists make_lists(const std::vector<Pair>& pairs) const {
    std::set<std::string> changed;
    Lists lists{{kLetGo, listing_.all(Mark::kLetGo)},
                {kOnlyCommitted, listing_.all(Mark::kOnlyCommitted)},
                {kAdded, listing_.all(Mark::kAdded)}};
    for (const Pair& pair : pairs) {
      const std::string& path = *changed.insert(pair.path()).first;
      if (pair.before == nullptr && listing_.has(Mark::kTracked, path) &&
          baseline_.ignored.exclude(path, false)) {
        lists[kForced].push_back(path);
      }
      if (pair.after == nullptr && baseline_.uncommitted.contains(path)) {
        lists[kUncommitted].push_back(path);
      }
    }
    for (const std::string& path : listing_.all(Mark::kCommitted)) {
      if (omitted_but_committed_.contains(path)) {
        lists[kOmittedInCommits].push_back(path);
      } else if (!changed.contains(path) &&
                 (views::find_entry(baseline_.entries, path) != nullptr ||
                  !views::try_open_beneath(view_, path, O_PATH | O_NOFOLLOW))) {
        lists[kUndone].push_back(path);
      }
    }
    const auto is_lacking = [&](const std::string& path) { return !changed.contains(path); };
    const auto left_out = std::back_inserter(lists[kLeftOut]);
    std::ranges::copy_if(baseline_.left_out, left_out, is_lacking);
    std::ranges::copy(omitted_but_inherited_, left_out);
    for (const auto& [path, inode] : baseline_.inherited) {
      const sys::Fd still = inode != 0 && is_lacking(path)
                                ? views::try_open_beneath(view_, path, O_PATH | O_NOFOLLOW)
                                : sys::Fd();
      if (still && !S_ISDIR(sys::stat_fd(still.get()).st_mode)) {
        lists[kLeftOut].push_back(path);
      }
    }
    for (auto& [name, paths] : lists) {
      std::ranges::transform(paths, paths.begin(),
                             [&](const std::string& path) { return from_top(path); });
    }
    return lists;
  }

  void write_originals(const std::vector<Pair>& pairs, const Lists& lists, int file,
                       Secrets secrets) const {
    BufferedFile buffered(file);
    const Sink output = buffered.sink();
    for (const Pair& pair : pairs) {
      if (pair.before != nullptr) {
        write_original(from_top(pair.path()), in_baseline(pair.before).content, output);
      }
    }
    for (const auto& [name, paths] : lists) {
      write_original(name, Content::of_text(git::as_records(paths)), output);
    }
    const auto write_unless_secret = [&](std::string_view name, const std::string& text) {
      write_original(name, Content::of_text(holds_secret(secrets, text) ? "" : text), output);
    };
    write_unless_secret(kOmissions, git::as_records(omissions_.named()));
    write_unless_secret(kRefs, sys::join(listing_.all(Mark::kRefs), ""));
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
  git::Listing listing_;
  Omissions omissions_;
  bool lacked_room_ = false;
  std::set<std::string> omitted_but_committed_;
  std::set<std::string> omitted_but_inherited_;
};

}  // namespace

Taken take_changes(const Input& input, int view, const TakeBounds& bounds, const TakeFiles& files,
                   Secrets secrets) {
  const std::string listing = files.listing < 0 ? "" : git::read_memory_file(files.listing);
  git::Listing listed = git::Listing::parse(listing);
  for (const std::string& path : input.carried) {
    listed.add_seen(path);
  }
  return Taker(input, view, bounds, std::move(listed)).run(files, secrets);
}

}  // namespace runwax::changes
