#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/views/copy.hpp"
#include "runwax/views/transfer.hpp"
#include "runwax/views/tree.hpp"

// The repositories in a view: complete in themselves, and without credentials. For `runwax-plan`.
namespace runwax::views {

// The two are the same directory, except in a linked worktree.
struct GitDirectories {
  sys::Fd own;
  sys::Fd common;
};

// Of the .git in `directory`, which lies at `path` in the source. Nothing if there is none, or if
// it points at nothing. Refuses one that points outside `origin`.
std::optional<GitDirectories> find_git_directories(int directory, std::string_view path, int origin,
                                                   const CopyOptions& options);

struct Repositories {
  std::vector<Graft> grafts;
  std::vector<std::string> moved;  // git directories of other names, which are now a .git
};

// Changes the listing of `source`, so that each .git holds what it pointed to, and a clean config.
Repositories complete_repositories(int source, int origin, Entries& entries,
                                   const CopyOptions& options);

// Where a config lies decides whether it may name a worktree.
enum class ConfigPlace { kAsFound, kMoved };

// Only the settings that describe the repository, and no URL's user or password.
std::string clean_git_config(std::string_view text, ConfigPlace place);

}  // namespace runwax::views
