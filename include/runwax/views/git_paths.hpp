#pragma once

#include <set>
#include <string>
#include <string_view>

#include "runwax/views/host_tree.hpp"

// The paths of a worktree that git, on the host, runs or reads as configuration. `create` and
// `apply` ask. No setting's value comes out but as a path in the tree, since values hold tokens.
namespace runwax::views {

// Whether the system's config counts, and the global ones of the caller and of the tree's owner.
enum class GitScope { kRepository, kUserToo };

// For the repositories at and above the tree's top, and those that begin in one of `directories`.
// A path need not exist, and stands for all beneath it. Fails on a config that it cannot parse.
std::set<std::string> paths_used_by_git(const HostTree& tree,
                                        const std::set<std::string_view>& directories,
                                        GitScope scope);

}  // namespace runwax::views
