#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "runwax/sys/fd.hpp"

// Where a worktree's repository lies. git would follow a pointer anywhere on the host, so we do it,
// and hold it to the grant's origin. For `runwax-plan`.
namespace runwax::views {

// In place of the descriptor of the directory beneath which pointers are followed.
inline constexpr int kAnywhere = -1;

// The two are the same directory, except in a linked worktree.
struct GitDirectories {
  sys::Fd own;
  sys::Fd common;
};

// `origin` if the directory lies beneath it, and otherwise `kAnywhere`.
int origin_if_above(int directory, int origin);

// Of the .git in `directory`, which lies at `path` in the source. Nothing if there is none, or if
// it points at nothing. Refuses one that points outside `origin`.
std::optional<GitDirectories> find_git_directories(int directory, std::string_view path, int origin,
                                                   std::string_view label);

// The repository's own, and then its alternates. Refuses likewise.
std::vector<sys::Fd> find_object_directories(const GitDirectories& git, std::string_view path,
                                             int origin, std::string_view label);

}  // namespace runwax::views
