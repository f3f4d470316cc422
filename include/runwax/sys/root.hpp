#pragma once

#include <string>
#include <utility>

#include "runwax/sys/fd.hpp"

// Paths that are resolved inside a directory, such as a container's root. For any process.
namespace runwax::sys {

// A directory that paths cannot leave: "..", absolute symlinks and /proc's magic links included.
class Root {
 public:
  explicit Root(Fd directory) : directory_(std::move(directory)) {}

  [[nodiscard]] int fd() const { return directory_.get(); }

  // Empty on failure, with errno set.
  [[nodiscard]] Fd try_open(const std::string& path, int flags) const;
  [[nodiscard]] Fd open(const std::string& path, int flags) const;
  // Empty if the path does not exist.
  [[nodiscard]] Fd open_if_present(const std::string& path, int flags) const;

  // Each opens the path with O_PATH, and first makes whatever is missing, parents and the targets
  // of dangling symlinks included.
  [[nodiscard]] Fd ensure_directory(const std::string& path) const;
  [[nodiscard]] Fd ensure_file(const std::string& path) const;

 private:
  enum class Kind { kFile, kDirectory };
  [[nodiscard]] Fd ensure(const std::string& path, Kind kind, int links_left) const;

  Fd directory_;
};

// openat2 with RESOLVE_* flags. Empty on failure, with errno set.
Fd try_open_resolved(int directory, const std::string& path, int flags, unsigned resolve);

}  // namespace runwax::sys
