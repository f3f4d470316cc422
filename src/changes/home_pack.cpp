#include "runwax/changes/home_pack.hpp"

#include <fcntl.h>

#include <algorithm>
#include <atomic>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/slow_step.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/views/backing.hpp"
#include "runwax/views/entry_list.hpp"
#include "runwax/views/work.hpp"

namespace runwax::changes {
namespace {

using views::Entries;
using views::Entry;

// The file holds the contents, the entries, and last this, with the offset of the entries.
constexpr std::string_view kTrailer = "runwax-home 1 ";
constexpr size_t kOffsetDigits = 20;
constexpr uint64_t kBytesForEachEntry = 128;

bool is_wanted(const Entry& entry, std::span<const std::string> paths) {
  return std::ranges::any_of(paths, [&](const std::string& path) {
    return sys::path_within(entry.path, path) ||
           (entry.is_directory() && sys::path_within(path, entry.path));
  });
}

digest::Digest stamp_of(const Entries& entries) {
  digest::Hasher hasher;
  for (const Entry& entry : entries) {
    if (!entry.is_directory()) {
      hasher.update(fmt::format("{} {} {}.{} {}{}", entry.permissions, entry.size,
                                entry.modified.tv_sec, entry.modified.tv_nsec, entry.path, '\0'));
    }
  }
  return hasher.finish();
}

void write_masked(const Content& content, Secrets secrets, const Sink& output) {
  const size_t longest = size_of_longest(secrets);
  std::string held;  // a value may straddle two pieces
  content.read([&](std::string_view piece) {
    held += piece;
    for (const policy::SecretValue& secret : secrets) {
      for (size_t at = 0; (at = secret.find_in(held, at)) != std::string::npos;
           at += secret.size()) {
        held.replace(at, secret.size(), secret.size(), '*');
      }
    }
    const size_t passed = held.size() - std::min(held.size(), longest);
    output(std::string_view(held).substr(0, passed));
    held.erase(0, passed);
  });
  output(held);
}

// Gives how many files it dropped.
uint64_t drop_largest(Entries& entries, uint64_t room) {
  std::vector<Entry*> files;
  for (Entry& entry : entries) {
    if (!entry.is_directory()) {
      files.push_back(&entry);
    }
  }
  std::ranges::stable_sort(files, {}, &Entry::size);
  for (Entry* file : files) {
    const uint64_t cost = file->size + file->path.size() + kBytesForEachEntry;
    if (cost > room) {
      file->path.clear();
    } else {
      room -= cost;
    }
  }
  return std::erase_if(entries, [](const Entry& entry) { return entry.path.empty(); });
}

class Packer {
 public:
  Packer(int home, Secrets secrets, int file) : home_(home), secrets_(secrets), output_(file) {}

  receipt::Kept run(Entries& entries, uint64_t omitted) {
    receipt::Kept kept{.omitted = omitted};
    std::string list;
    for (Entry& entry : entries) {
      if (entry.is_directory() || write_content(entry)) {
        list += views::format_entry(entry);
        kept.files += entry.is_directory() ? 0 : 1;
      } else {
        ++kept.omitted;
      }
    }
    write(fmt::format("{}{}{:0{}}", list, kTrailer, end_, kOffsetDigits));
    output_.flush();
    kept.digest = whole_.finish();
    return kept;
  }

 private:
  void write(std::string_view bytes) {
    whole_.update(bytes);
    output_.write(bytes);
    end_ += bytes.size();
  }

  // False if the workload has replaced it meanwhile.
  bool write_content(Entry& entry) {
    const sys::Fd file = entry.is_file()
                             ? views::try_open_regular(home_, entry.path)
                             : views::try_open_beneath(home_, entry.path, O_PATH | O_NOFOLLOW);
    if (!file || (!entry.is_file() && !S_ISLNK(sys::stat_fd(file.get()).st_mode))) {
      return false;
    }
    const auto read = [&](const Sink& sink) {
      if (entry.is_file()) {
        views::read_range(file.get(), 0, entry.size, sink);
      } else {
        sink(sys::read_link(file.get(), ""));
      }
    };
    digest::Hasher hasher;
    entry.offset = end_;
    write_masked({.read = read}, secrets_, [&](std::string_view bytes) {
      hasher.update(bytes);
      write(bytes);
    });
    entry.size = end_ - entry.offset;
    entry.digest = hasher.finish();
    return true;
  }

  int home_;
  Secrets secrets_;
  BufferedFile output_;
  digest::Hasher whole_;
  uint64_t end_ = 0;
};

Entries read_packed_entries(int file) {
  const auto size = static_cast<uint64_t>(sys::stat_fd(file).st_size);
  const uint64_t end = size - std::min<uint64_t>(size, kTrailer.size() + kOffsetDigits);
  const std::string trailer = Content::of_range(file, end, size - end).text();
  const auto offset = trailer.starts_with(kTrailer)
                          ? sys::parse_number<uint64_t>(trailer.substr(kTrailer.size()))
                          : std::nullopt;
  if (!offset || *offset > end) {
    sys::fail("it is damaged, or a newer runwax wrote it");
  }
  return views::read_entries(file, *offset, end - *offset);
}

}  // namespace

Packed pack_home(int home, const PackBounds& bounds, Secrets secrets, int file) {
  std::atomic<uint64_t> omitted = 0;
  const auto keep = [&](const Entry& entry) {
    if (!is_wanted(entry, bounds.paths)) {
      return false;
    }
    const bool is_secret = holds_secret(secrets, entry.path);
    omitted += is_secret ? 1 : 0;
    return !is_secret;
  };
  Entries entries = views::list_tree(home, {.label = "the home directory",
                                            .cross_mounts = false,
                                            .keep = keep,
                                            .too_deep = [&](const Entry&) { ++omitted; }});
  const digest::Digest stamp = stamp_of(entries);
  if (stamp == bounds.unless) {
    return {stamp};
  }
  const uint64_t too_large = drop_largest(entries, bounds.room);
  if (too_large > 0 && bounds.whole_or_nothing) {
    sys::fail("it holds more than {}", views::describe_size(bounds.room));
  }
  return {stamp, Packer(home, secrets, file).run(entries, omitted + too_large)};
}

digest::Digest unpack_home(int file, std::span<const std::string> paths, int home,
                           views::CopyOptions options) {
  const sys::SlowStep step("restoring", "~/" + sys::join(paths, ", ~/"));
  Entries entries = read_packed_entries(file);
  std::erase_if(entries, [&](const Entry& entry) { return !is_wanted(entry, paths); });
  options.stored = [&](const Entry& entry) { return views::Stored{file, entry.offset}; };
  const std::string unpacked = sys::random_name();
  try {
    entries = views::copy_listed(home, std::move(entries), home, unpacked, options);
  } catch (const sys::Error&) {
    views::discard_tree(home, unpacked);
    throw;
  }
  for (const std::string& path : paths) {
    if (views::find_entry(entries, path) != nullptr) {
      views::discard_tree(home, path);
      sys::check(::renameat(home, sys::join_path(unpacked, path).c_str(), home, path.c_str()),
                 "put {} in place", path);
    }
  }
  views::discard_tree(home, unpacked);
  return stamp_of(entries);
}

}  // namespace runwax::changes
