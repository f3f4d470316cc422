#include "runwax/views/baseline.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::views {
namespace {

constexpr std::string_view kBaselinePrefix = "baseline-";
constexpr size_t kBytesWrittenAtOnce = size_t{512} << 10;
// Beyond twice the size of the tree, and this, what earlier runs left is dropped.
constexpr uint64_t kSpareBytes = uint64_t{64} << 20;

struct Place {
  digest::Digest digest;
  uint64_t offset = 0;
};

// The content of a project's baselines, each once, and an index of it. Both only grow, so a run
// needs no lock to read its part. They are never synced, and so count only until the next boot.
class Contents {
 public:
  Contents(const site::PrivateDirectory& store, uint64_t tree_bytes) {
    const std::string name =
        fmt::format("{}{}", kBaselinePrefix,
                    sys::trim(sys::read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id")));
    const auto status = sys::try_stat(store.fd(), name);
    if (!status || static_cast<uint64_t>(status->st_size) > 2 * tree_bytes + kSpareBytes) {
      for (const std::string& old : sys::list_directory(store.fd())) {
        if (old.starts_with(kBaselinePrefix)) {
          sys::remove_tree(store.fd(), old);
        }
      }
    }
    file_ = store.open_file(name, O_RDWR | O_CREAT | O_APPEND);
    index_ = store.open_file(name + ".index", O_RDWR | O_CREAT | O_APPEND);
    reader_ = store.open_file(name, O_RDONLY);
    end_ = static_cast<uint64_t>(sys::stat_fd(file_.get()).st_size);
    read_index();
  }

  uint64_t offset_of(int view, const Entry& entry) {
    const auto known = std::ranges::lower_bound(known_, entry.digest, {}, &Place::digest);
    if (known != known_.end() && known->digest == entry.digest) {
      return known->offset;
    }
    const auto [added, is_new] = added_.try_emplace(entry.digest, end_);
    if (is_new) {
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
  void read_index() {
    known_.resize(static_cast<size_t>(sys::stat_fd(index_.get()).st_size) / sizeof(Place));
    const auto size = static_cast<ssize_t>(std::span(known_).size_bytes());
    const bool is_whole =
        ::pread(index_.get(), known_.data(), static_cast<size_t>(size), 0) == size &&
        std::ranges::all_of(known_, [&](const Place& place) { return place.offset <= end_; });
    sys::check(::ftruncate(index_.get(), is_whole ? size : 0), "mend the index of baselines");
    known_.resize(is_whole ? known_.size() : 0);
    std::ranges::sort(known_, {}, &Place::digest);
  }

  void append(int view, const Entry& entry) {
    const auto take = [&](std::string_view bytes) {
      held_ += bytes;
      end_ += bytes.size();
      if (held_.size() >= kBytesWrittenAtOnce) {
        flush();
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
  Contents contents(store.directory(), bytes);
  for (Entry& entry : copied) {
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
