#include "runwax/views/backing.hpp"

#include <sys/file.h>

#include <cstdio>

#include "runwax/sys/error.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::views {
namespace {

uint64_t bytes_beneath(int directory, size_t depth) {
  uint64_t bytes = 0;
  for (const std::string& name : sys::list_directory(directory)) {
    struct stat status{};
    if (::fstatat(directory, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
      continue;
    }
    const bool is_directory = S_ISDIR(status.st_mode);
    const uint64_t names = is_directory ? 1 : std::max<uint64_t>(status.st_nlink, 1);
    bytes += static_cast<uint64_t>(status.st_blocks) * S_BLKSIZE / names;
    const sys::Fd child = is_directory && depth < kMaxDepth
                              ? try_open_beneath(directory, name, O_RDONLY | O_DIRECTORY)
                              : sys::Fd();
    bytes += child ? bytes_beneath(child.get(), depth + 1) : 0;
  }
  return bytes;
}

// Empty if it was no directory, and is gone.
sys::Fd unlink_or_open(int directory, const std::string& name) {
  if (::unlinkat(directory, name.c_str(), 0) == 0 || errno == ENOENT) {
    return {};
  }
  const sys::Fd handle = sys::open_file(directory, name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
  ::chmod(sys::fd_path(handle.get()).c_str(), S_IRWXU);
  return sys::open_directory(handle.get(), ".");
}

// What lies too deep for one descriptor a level is moved up to `top`, for another round.
void empty_directory(int directory, int top, size_t depth) {
  constexpr size_t kMostOpenLevels = 64;
  for (const std::string& name : sys::list_directory(directory)) {
    const sys::Fd child = unlink_or_open(directory, name);
    if (child && depth == kMostOpenLevels) {
      sys::check(::renameat(directory, name.c_str(), top, sys::random_name().c_str()),
                 "move a tree");
    } else if (child) {
      empty_directory(child.get(), top, depth + 1);
      sys::check(::unlinkat(directory, name.c_str(), AT_REMOVEDIR), "remove a directory");
    }
  }
}

}  // namespace

ScratchDirectory::ScratchDirectory(const site::PrivateDirectory& data, const std::string& name)
    : data_(data) {
  // Locked, so that a sweep never meets a directory whose maker has yet to lock it.
  const site::PrivateDirectory scratch = data.locked_subdirectory(kScratchDirectory);
  directory_ = sys::duplicate(scratch.subdirectory(name).fd());
  sys::check(::flock(fd(), LOCK_EX), "lock a scratch directory");
}

ScratchDirectory::~ScratchDirectory() {
  directory_.reset();
  try {
    sweep_scratch_directories(data_);
  } catch (const std::exception& error) {
    sys::log_warning(error.what());
  }
}

void ScratchDirectory::remove() const {
  sys::check(::flock(fd(), LOCK_UN), "unlock a scratch directory");
  sweep_scratch_directories(data_);
}

void sweep_scratch_directories(const site::PrivateDirectory& data) {
  const auto scratch = data.try_subdirectory(kScratchDirectory);
  if (!scratch) {
    return;
  }
  for (const std::string& name : sys::list_directory(scratch->fd())) {
    const sys::Fd directory = try_open_beneath(scratch->fd(), name, O_RDONLY | O_DIRECTORY);
    const auto is_free = [&] {
      const site::PrivateDirectory locked = data.locked_subdirectory(kScratchDirectory);
      return ::flock(directory.get(), LOCK_EX | LOCK_NB) == 0;
    };
    if (directory && is_free()) {
      discard_tree(scratch->fd(), name);
    }
  }
}

void remove_scratch_directory(const site::PrivateDirectory& data, const std::string& name) {
  const auto scratch = data.try_subdirectory(kScratchDirectory);
  if (!scratch) {
    return;
  }
  if (const sys::Fd directory = try_open_beneath(scratch->fd(), name, O_RDONLY | O_DIRECTORY)) {
    sys::lock_file(directory.get(), LOCK_EX, "a scratch directory");
    discard_tree(scratch->fd(), name);
  }
}

uint64_t estimate_bytes_on_disk(int directory) {
  return bytes_beneath(directory, 0);
}

void discard_tree(int directory, const std::string& name) {
  const sys::Fd top = unlink_or_open(directory, name);
  while (top && ::unlinkat(directory, name.c_str(), AT_REMOVEDIR) != 0) {
    if (errno != ENOTEMPTY) {
      sys::fail_with(errno, "remove {}", name);
    }
    empty_directory(top.get(), top.get(), 0);
  }
}

}  // namespace runwax::views
