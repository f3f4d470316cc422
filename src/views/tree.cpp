#include "runwax/views/tree.hpp"

#include <linux/magic.h>
#include <linux/openat2.h>

#include <algorithm>
#include <array>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/work.hpp"

namespace runwax::views {
namespace {

constexpr long kConfigfsMagic = 0x62656570;
constexpr long kFusectlMagic = 0x65735543;
constexpr long kMqueueMagic = 0x19800202;
constexpr std::array<long, 18> kKernelFilesystems{
    PROC_SUPER_MAGIC, SYSFS_MAGIC,   CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, DEBUGFS_MAGIC,
    TRACEFS_MAGIC,    BPF_FS_MAGIC,  SECURITYFS_MAGIC,   DEVPTS_SUPER_MAGIC,  EFIVARFS_MAGIC,
    PSTOREFS_MAGIC,   SELINUX_MAGIC, SMACK_MAGIC,        BINFMTFS_MAGIC,      NSFS_MAGIC,
    kConfigfsMagic,   kFusectlMagic, kMqueueMagic};

std::string place(std::string_view label, std::string_view path) {
  return path.empty() ? std::string(label) : fmt::format("{}: {}", label, sys::printable(path));
}

}  // namespace

Kind kind_of(mode_t mode) {
  if (S_ISDIR(mode)) {
    return Kind::kDirectory;
  }
  if (S_ISLNK(mode)) {
    return Kind::kSymlink;
  }
  return (mode & S_IXUSR) != 0 ? Kind::kExecutable : Kind::kFile;
}

const Entry* find_entry(const Entries& entries, std::string_view path) {
  const auto found = std::partition_point(entries.begin(), entries.end(),
                                          [&](const Entry& entry) { return entry.path < path; });
  return found != entries.end() && found->path == path ? &*found : nullptr;
}

void drop_bare_directories(Entries& entries, const std::function<bool(const Entry&)>& wanted) {
  std::vector<bool> kept(entries.size());
  for (size_t index = entries.size(); index-- > 0;) {
    const Entry& entry = entries[index];
    kept[index] = kept[index] || !entry.is_directory() || wanted(entry);
    const Entry* parent = kept[index] ? find_entry(entries, parent_of(entry.path)) : nullptr;
    if (parent != nullptr) {
      kept[static_cast<size_t>(parent - entries.data())] = true;
    }
  }
  const Entry* const first = entries.data();
  std::erase_if(entries,
                [&](const Entry& entry) { return !kept[static_cast<size_t>(&entry - first)]; });
}

std::string_view parent_of(std::string_view path) {
  const size_t slash = path.rfind('/');
  return path.substr(0, slash == std::string_view::npos ? 0 : slash);
}

std::string_view name_of(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

std::string child_path(std::string_view directory, std::string_view name) {
  std::string path;
  path.reserve(directory.size() + 1 + name.size());
  return std::move(path.append(directory).append(directory.empty() ? "" : "/").append(name));
}

std::string_view relative_to(std::string_view directory, std::string_view path) {
  return path.substr(directory.empty() ? 0 : std::min(directory.size() + 1, path.size()));
}

bool in_git(std::string_view path) {
  return path == ".git" || path.starts_with(".git/") || path.ends_with("/.git") ||
         path.find("/.git/") != std::string_view::npos;
}

sys::Fd try_open_beneath(int root, std::string_view path, int flags) {
  return sys::try_open_resolved(root, std::string(path.empty() ? "." : path), flags,
                                RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

sys::Fd try_open_regular(int root, std::string_view path) {
  const sys::Fd handle = try_open_beneath(root, path, O_PATH | O_NOFOLLOW);
  if (!handle) {
    return {};
  }
  if (!S_ISREG(sys::stat_fd(handle.get()).st_mode)) {
    errno = EINVAL;
    return {};
  }
  // Without O_NONBLOCK, the holder of a lease could make us wait.
  sys::Fd file = sys::try_open(AT_FDCWD, sys::fd_path(handle.get()), O_RDONLY | O_NONBLOCK);
  // git's cells have no /proc, and no device that could have taken the file's place.
  return file || errno != ENOENT ? std::move(file)
                                 : try_open_beneath(root, path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
}

uint64_t read_range(int fd, uint64_t offset, uint64_t size, const Sink& sink) {
  std::array<char, size_t{64} << 10> buffer;  // NOLINT(*-member-init): filled before it is read
  uint64_t done = 0;
  while (done < size) {
    const size_t wanted = std::min<uint64_t>(buffer.size(), size - done);
    const auto at = static_cast<off_t>(offset + done);
    const auto count = static_cast<size_t>(
        sys::check(sys::retry([&] { return ::pread(fd, buffer.data(), wanted, at); }), "read"));
    if (count == 0) {
      break;
    }
    sink({buffer.data(), count});
    done += count;
  }
  return done;
}

std::string read_text(int fd, uint64_t offset, uint64_t size) {
  std::string text;
  read_range(fd, offset, size, [&](std::string_view bytes) { text += bytes; });
  return text;
}

digest::Digest digest_of_range(int fd, uint64_t offset, uint64_t size) {
  digest::Hasher hasher;
  read_range(fd, offset, size, [&](std::string_view bytes) { hasher.update(bytes); });
  return hasher.finish();
}

std::optional<std::string> try_read_regular(int root, std::string_view path, uint64_t limit) {
  const sys::Fd file = try_open_regular(root, path);
  return file ? std::optional(read_text(file.get(), 0, limit)) : std::nullopt;
}

void require_ordinary_filesystem(int fd, std::string_view label, std::string_view path) {
  if (sys::contains(kKernelFilesystems, sys::filesystem_type(fd))) {
    throw Refusal(code::kGrantSource,
                  fmt::format("{} is on a kernel filesystem, like /proc", place(label, path)),
                  "unmount it, or hide it", fmt::format("{} holds a kernel filesystem", label));
  }
}

void refuse_size(std::string_view label, uint64_t size, uint64_t limit, bool counted_all,
                 std::string_view largest) {
  const std::string cause =
      fmt::format("{} holds {}{} ({} bytes), and the limit is {}", label,
                  counted_all ? "" : "at least ", describe_size(size), size, describe_size(limit));
  throw Refusal(code::kTooLarge, cause + std::string(largest),
                "raise max_size (for a writable view, the disk limit too), or hide or borrow what "
                "the run does not need a copy of",
                cause);
}

void refuse_unreadable(int code, std::string_view label, std::string_view path) {
  if (code == EINVAL || code == ELOOP || code == ENOTDIR) {
    throw Refusal(code::kGrantSource,
                  fmt::format("{} was replaced while it was read", place(label, path)), "try again",
                  fmt::format("{} changed while it was read", label));
  }
  throw Refusal(code::kGrantSource,
                fmt::format("read {}: {}", place(label, path), sys::describe_errno(code)),
                "make it readable, or hide it",
                fmt::format("{} cannot be read: {}", label, sys::describe_errno(code)));
}

}  // namespace runwax::views
