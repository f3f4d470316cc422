#pragma once

#include <set>
#include <span>
#include <string_view>

#include "runwax/changes/patch.hpp"

// New files that the same patch hides from `git status`, for `diff`, `apply` and the gate. A patch
// shows only some lines of a .gitignore, so where those cannot tell, a file counts as hidden.
namespace runwax::changes {

std::set<std::string_view> newly_ignored(std::span<const FileChange> changes);

}  // namespace runwax::changes
