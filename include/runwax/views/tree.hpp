#pragma once

#include <sys/types.h>

#include <cstdint>
#include <ctime>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/digest/digest.hpp"
#include "runwax/sys/fd.hpp"

// Reading a tree that someone else may be changing, or may have built to harm its reader. For
// `runwax-plan`.
namespace runwax::views {

inline constexpr size_t kMaxEntries = 1'000'000;
inline constexpr size_t kMaxDepth = 256;
inline constexpr size_t kMaxPathBytes = 4095;
inline constexpr size_t kMaxTotalPathBytes = size_t{96} << 20;

// The letters are those of the digest's records.
enum class Kind : char { kFile = 'f', kExecutable = 'x', kSymlink = 'l', kDirectory = 'd' };

Kind kind_of(mode_t mode);

struct Entry {
  std::string path;  // relative to the root
  Kind kind = Kind::kFile;
  uint16_t permissions = 0;
  uint64_t size = 0;
  timespec modified{};
  uint64_t inode = 0;
  digest::Digest digest;  // once the content has been read
  uint64_t offset = 0;    // of the content, in a baseline's store

  [[nodiscard]] bool is_directory() const { return kind == Kind::kDirectory; }
  [[nodiscard]] bool has_time(timespec time) const {
    return modified.tv_sec == time.tv_sec && modified.tv_nsec == time.tv_nsec;
  }
  [[nodiscard]] bool is_file() const { return kind == Kind::kFile || kind == Kind::kExecutable; }
};

// Sorted bytewise by path, so a directory comes before all that it holds.
using Entries = std::vector<Entry>;

struct ListOptions {
  std::string label;
  uint64_t max_size = std::numeric_limits<uint64_t>::max();
  bool cross_mounts = true;
  // Each may be called on several threads at once. A directory is entered before its entries are
  // judged, and one that is not kept is not entered.
  std::function<void(const std::string& path, int directory)> enter;
  std::function<bool(const Entry& entry)> keep;
  // Called for an entry whose path is too long or too deep, which is then left out. Unset: refusal.
  std::function<void(const Entry& entry)> too_deep;
};

// The files, symlinks and directories beneath `root`.
Entries list_tree(int root, const ListOptions& options);

const Entry* find_entry(const Entries& entries, std::string_view path);
// Drops each directory with nothing but such directories beneath it, unless it is `wanted`.
void drop_bare_directories(Entries& entries, const std::function<bool(const Entry&)>& wanted);

// Empty for an entry of the root.
std::string_view parent_of(std::string_view path);
std::string_view name_of(std::string_view path);
std::string child_path(std::string_view directory, std::string_view name);
// `path` from `directory` on. It must lie beneath that.
std::string_view relative_to(std::string_view directory, std::string_view path);
// Whether any part of the path is named .git.
bool in_git(std::string_view path);

// Follows no symlink in any part; the empty path is the root. Empty on failure, with errno set.
sys::Fd try_open_beneath(int root, std::string_view path, int flags);
// For reading. Empty on failure, with errno set: EINVAL if it is not a regular file, which is found
// out before it is opened.
sys::Fd try_open_regular(int root, std::string_view path);

// Hands over at most `size` bytes from `offset` on, in pieces, and returns how many there were.
using Sink = std::function<void(std::string_view bytes)>;
uint64_t read_range(int fd, uint64_t offset, uint64_t size, const Sink& sink);
std::string read_text(int fd, uint64_t offset, uint64_t size);
digest::Digest digest_of_range(int fd, uint64_t offset, uint64_t size);

// Nothing unless it is a regular file that can be opened. What lies past `limit` is left out.
std::optional<std::string> try_read_regular(int root, std::string_view path, uint64_t limit);

// Refuses procfs, sysfs and their like, whose files are the kernel's controls and have no size.
void require_ordinary_filesystem(int fd, std::string_view label, std::string_view path);
[[noreturn]] void refuse_size(std::string_view label, uint64_t size, uint64_t limit,
                              bool counted_all, std::string_view largest = {});
[[noreturn]] void refuse_unreadable(int code, std::string_view label, std::string_view path);

}  // namespace runwax::views
