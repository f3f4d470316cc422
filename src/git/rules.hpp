#pragma once

#include <string>
#include <string_view>

// Ignore rules and attributes that a view needs from files which are not in it. This runs in a
// cell.
namespace runwax::git {

enum class RuleKind : bool { kIgnore, kAttributes };

// The lines of such a file as they must read in `subdirectory` of the directory that they are for.
// Comments go, and so do the rules that say nothing about that subdirectory.
std::string rules_for(std::string_view subdirectory, std::string_view text, RuleKind kind);

}  // namespace runwax::git
