#include "runwax/views/baseline.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/slow_step.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"
#include "runwax/views/linked_tree.hpp"

namespace runwax::views {
namespace {

constexpr const char* kContentsFile = "baseline";
constexpr std::string_view kIndexPrefix = "baseline-";
constexpr size_t kBytesWrittenAtOnce = size_t{512} << 10;
// Beyond twice the size of the tree, and this, what earlier runs left is dropped.
constexpr uint64_t kSpareBytes = uint64_t{64} << 20;

struct Place {
  digest::Digest digest;
  uint64_t offset = 0;
};

// The content of a project's baselines, each once, and an index of it. Both only grow, so a run
// needs no lock to read its part. They are never synced, so the index is believed only until the
// next boot. After that, what it names is checked before it is used again.
class Contents {
 public:
  Contents(const site::PrivateDirectory& store, uint64_t tree_bytes) {
    const std::string index =
        fmt::format("{}{}.index", kIndexPrefix,
                    sys::trim(sys::read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id")));
    const auto status = sys::try_stat(store.fd(), kContentsFile);
    const bool starts_anew = !status || has_many_names(*status) ||
                             static_cast<uint64_t>(status->st_size) > 2 * tree_bytes + kSpareBytes;
    for (const std::string& name : sys::list_directory(store.fd())) {
      if (name.starts_with(kIndexPrefix) && (starts_anew || name != index)) {
        if (!starts_anew) {
          doubted_ = read_places(sys::open_file(store.fd(), name, O_RDONLY | O_NOFOLLOW).get());
        }
        sys::remove_tree(store.fd(), name);
      }
    }
    if (starts_anew) {
      sys::remove_tree(store.fd(), kContentsFile);
    }
    // Each change set has a link to it, for a run that continues that one.
    file_ =
        sys::open_file(store.fd(), kContentsFile, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0600);
    reader_ = sys::open_file(store.fd(), kContentsFile, O_RDONLY | O_NOFOLLOW);
    index_ = store.open_file(index, O_RDWR | O_CREAT | O_APPEND);
    end_ = static_cast<uint64_t>(sys::stat_fd(file_.get()).st_size);
    read_index();
  }

  uint64_t offset_of(int view, const Entry& entry) {
    if (const auto known = find(known_, entry)) {
      return *known;
    }
    const auto [added, is_new] = added_.try_emplace(entry.digest, end_);
    if (const auto old = is_new ? find(doubted_, entry) : std::nullopt;
        old && digest_of_range(reader_.get(), *old, entry.size) == entry.digest) {
      added->second = *old;
    } else if (is_new) {
      append(view, entry);
    }
    return added->second;
  }

  // The index comes last, so that it never names what a killed writer did not write.
  sys::Fd finish() {
    flush();
    std::string records;
    for (const auto& [digest, offset] : added_) {
      records.append(std::bit_cast<std::array<char, sizeof(Place)>>(Place{digest, offset}).data(),
                     sizeof(Place));
    }
    sys::write_all(index_.get(), records);
    return std::move(reader_);
  }

 private:
  static std::optional<uint64_t> find(const std::vector<Place>& places, const Entry& entry) {
    const auto found = std::ranges::lower_bound(places, entry.digest, {}, &Place::digest);
    return found != places.end() && found->digest == entry.digest ? std::optional(found->offset)
                                                                  : std::nullopt;
  }

  // Sorted. None unless all can be read.
  static std::vector<Place> read_places(int index) {
    std::vector<Place> places(static_cast<size_t>(sys::stat_fd(index).st_size) / sizeof(Place));
    const size_t size = std::span(places).size_bytes();
    if (::pread(index, places.data(), size, 0) != static_cast<ssize_t>(size)) {
      return {};
    }
    std::ranges::sort(places, {}, &Place::digest);
    return places;
  }

  void read_index() {
    known_ = read_places(index_.get());
    if (std::ranges::any_of(known_, [&](const Place& place) { return place.offset > end_; })) {
      known_.clear();
    }
    sys::check(::ftruncate(index_.get(), static_cast<off_t>(std::span(known_).size_bytes())),
               "mend the index of baselines");
  }

  void append(int view, const Entry& entry) {
    const auto take = [&](std::string_view bytes) {
      held_ += bytes;
      end_ += bytes.size();
      if (held_.size() >= kBytesWrittenAtOnce) {
        flush();
        sys::SlowStep::pulse_innermost();
      }
    };
    if (entry.is_file()) {
      read_range(sys::open_file(view, entry.path, O_RDONLY).get(), 0, entry.size, take);
    } else {
      take(sys::read_link(view, entry.path));
    }
  }

  void flush() {
    sys::write_all(file_.get(), held_);
    held_.clear();
  }

  sys::Fd file_;
  sys::Fd index_;
  sys::Fd reader_;
  uint64_t end_ = 0;
  std::vector<Place> known_;
  std::vector<Place> doubted_;  // of an earlier boot
  std::map<digest::Digest, uint64_t> added_;
  std::string held_;
};

}  // namespace

std::optional<digest::Digest> digest_of_small_file(int root, std::string_view path) {
  constexpr uint64_t kMaxBytes = uint64_t{1} << 20;
  const auto text = try_read_regular(root, path, kMaxBytes + 1);
  return text && text->size() <= kMaxBytes ? std::optional(digest::of_bytes(*text)) : std::nullopt;
}

Baseline make_baseline(int view, Entries copied, LeftOut left_out, const ProjectStore& store) {
  std::erase_if(copied, [&](const Entry& entry) {
    return in_git(entry.path) || left_out.copied_ignored.contains(entry.path);
  });
  uint64_t bytes = 0;
  for (const Entry& entry : copied) {
    bytes += entry.size;
  }
  uint64_t done = 0;
  sys::SlowStep step("storing the baseline of", "the source", [&] {
    return fmt::format("{} of {} entries", sys::with_commas(done), sys::with_commas(copied.size()));
  });
  Contents contents(store.directory(), bytes);
  for (Entry& entry : copied) {
    ++done;
    step.pulse();
    entry.offset = entry.size == 0 ? 0 : contents.offset_of(view, entry);
    // Files got the inodes of their copies while they were open.
    if (entry.kind == Kind::kSymlink) {
      const auto status = sys::try_stat(view, entry.path);
      entry.inode = status ? status->st_ino : 0;
    }
  }
  Baseline baseline{std::move(left_out), std::move(copied), contents.finish()};
  ::clock_gettime(CLOCK_REALTIME, &baseline.filled);
  return baseline;
}

}  // namespace runwax::views
