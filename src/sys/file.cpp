#include "runwax/sys/file.hpp"

#include <dirent.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/vfs.h>

#include <array>
#include <climits>
#include <cstdio>
#include <memory>

#include "runwax/sys/error.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::sys {
namespace {

// O_NONBLOCK is shared with whoever handed us the stream, as Node.js does, and not ours to clear.
template <typename Call>
ssize_t when_ready(int fd, short event, const Call& call) {
  ssize_t count = retry(call);
  for (pollfd stream{fd, event, 0};
       count < 0 && errno == EAGAIN && retry([&] { return ::poll(&stream, 1, -1); }) > 0;) {
    count = retry(call);
  }
  return count;
}

template <typename Read>
std::string read_to_end(size_t limit, const Read& read) {
  std::string bytes(4096, '\0');
  size_t filled = 0;
  while (const ssize_t count = check(read(&bytes[filled], bytes.size() - filled), "read")) {
    filled += static_cast<size_t>(count);
    if (filled > limit) {
      fail("larger than the limit of {} bytes", limit);
    }
    if (filled == bytes.size()) {
      bytes.resize(std::min(filled * 2, limit) + 1);
    }
  }
  bytes.resize(filled);
  return bytes;
}

void require_absent(std::string_view verb, const std::string& path) {
  if (errno != ENOENT && errno != ENOTDIR) {
    fail_with(errno, "{} {}", verb, path);
  }
}

std::optional<struct stat> stat_if_present(int directory, const std::string& path, int flags) {
  struct stat status{};
  if (::fstatat(directory, path.c_str(), &status, flags) == 0) {
    return status;
  }
  require_absent("stat", path);
  return std::nullopt;
}

}  // namespace

Fd try_open(int directory, const std::string& path, int flags, mode_t mode) {
  return Fd(
      retry([&] { return ::openat(directory, path.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode); }));
}

Fd open_file(int directory, const std::string& path, int flags, mode_t mode) {
  Fd file = try_open(directory, path, flags, mode);
  check(file.get(), "open {}", path);
  return file;
}

Fd open_if_present(int directory, const std::string& path, int flags) {
  Fd file = try_open(directory, path, flags);
  if (!file) {
    require_absent("open", path);
  }
  return file;
}

Fd open_directory(int directory, const std::string& path) {
  return open_file(directory, path, O_RDONLY | O_DIRECTORY);
}

struct stat stat_fd(int fd) {
  struct stat status{};
  check(::fstat(fd, &status), "stat descriptor {}", fd);
  return status;
}

std::optional<struct stat> try_stat(int directory, const std::string& path) {
  return stat_if_present(directory, path, AT_SYMLINK_NOFOLLOW);
}

std::optional<struct stat> try_stat_target(const std::string& path) {
  return stat_if_present(AT_FDCWD, path, 0);
}

bool same_file(const struct stat& one, const struct stat& other) {
  return one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

void lock_file(int fd, int operation, std::string_view name) {
  check(retry([&] { return ::flock(fd, operation); }), "lock {}", name);
}

long filesystem_type(int fd) {
  struct statfs status{};
  check(::fstatfs(fd, &status), "statfs descriptor {}", fd);
  return status.f_type;
}

ssize_t read_waiting(int fd, char* buffer, size_t size) {
  return when_ready(fd, POLLIN, [&] { return ::read(fd, buffer, size); });
}

std::string read_all(int fd, size_t limit) {
  return read_to_end(limit, [fd](char* buffer, size_t size) {
    return retry([&] { return ::read(fd, buffer, size); });
  });
}

std::string read_stdin() {
  return read_to_end(kDefaultReadLimit, [](char* buffer, size_t size) {
    return read_waiting(STDIN_FILENO, buffer, size);
  });
}

std::string read_file(int directory, const std::string& path, size_t limit) {
  const Fd file = open_file(directory, path, O_RDONLY);
  return with_context(path, [&] { return read_all(file.get(), limit); });
}

std::optional<std::string> try_read_file(int directory, const std::string& path, size_t limit) {
  const Fd file = try_open(directory, path, O_RDONLY);
  if (!file && errno == ENOENT) {
    return std::nullopt;
  }
  check(file.get(), "open {}", path);
  return with_context(path, [&] { return read_all(file.get(), limit); });
}

std::string read_link(int directory, const std::string& path) {
  std::array<char, PATH_MAX> target{};
  const ssize_t size = check(::readlinkat(directory, path.c_str(), target.data(), target.size()),
                             "read link {}", path);
  return {target.data(), static_cast<size_t>(size)};
}

std::string path_of(int fd) {
  return read_link(AT_FDCWD, fd_path(fd));
}

Stream open_text(std::string& text) {
  Stream stream(::fmemopen(text.data(), text.size(), "r"), ::fclose);
  check(stream ? 0 : -1, "read a table");
  return stream;
}

void write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto write = [&] { return ::write(fd, bytes.data(), bytes.size()); };
    bytes.remove_prefix(static_cast<size_t>(check(when_ready(fd, POLLOUT, write), "write")));
  }
}

void write_control(int directory, const std::string& path, std::string_view value) {
  const Fd file = open_file(directory, path, O_WRONLY);
  check(retry([&] { return ::write(file.get(), value.data(), value.size()); }),
        "write \"{}\" to {}", trim(value), path);
}

void create_file(int directory, const std::string& path, std::string_view bytes, mode_t mode) {
  const Fd file = open_file(directory, path, O_WRONLY | O_CREAT | O_EXCL, mode);
  with_context(path, [&] { write_all(file.get(), bytes); });
}

void replace_file(int directory, const std::string& path, std::string_view bytes, mode_t mode,
                  Durability durability) {
  replace_through(directory, fmt::format("{}/.{}.tmp", parent_path(path), random_name()), path,
                  bytes, mode, durability);
}

std::vector<std::string> list_directory(int directory) {
  Fd reopened = open_directory(directory, ".");
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::fdopendir(reopened.get()), ::closedir);
  if (!stream) {
    fail_with(errno, "list a directory");
  }
  reopened.release();
  std::vector<std::string> names;
  while (true) {
    errno = 0;
    const dirent* entry = ::readdir(stream.get());
    if (entry == nullptr) {
      break;
    }
    if (const std::string_view name = entry->d_name; name != "." && name != "..") {
      names.emplace_back(name);
    }
  }
  if (errno != 0) {
    fail_with(errno, "list a directory");
  }
  return names;
}

bool make_directories(const std::string& path, mode_t mode) {
  int result = ::mkdir(path.c_str(), mode);
  if (result < 0 && errno == ENOENT && parent_path(path) != path) {
    make_directories(parent_path(path), mode);
    result = ::mkdir(path.c_str(), mode);
  }
  if (result < 0 && errno != EEXIST) {
    fail_with(errno, "make directory {}", path);
  }
  return result == 0;
}

void remove_tree(int directory, const std::string& path) {
  if (::unlinkat(directory, path.c_str(), 0) == 0 || errno == ENOENT) {
    return;
  }
  if (errno != EISDIR) {
    fail_with(errno, "remove {}", path);
  }
  const Fd tree = try_open(directory, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (tree) {
    for (const std::string& name : list_directory(tree.get())) {
      remove_tree(tree.get(), name);
    }
  }
  if (::unlinkat(directory, path.c_str(), AT_REMOVEDIR) < 0 && errno != ENOENT) {
    fail_with(errno, "remove {}", path);
  }
}

}  // namespace runwax::sys
