#pragma once

#include "runwax/git/resume.hpp"

// Brings a .git that is as a line's first run found it to where its last run left it. This runs in
// a cell.
namespace runwax::git {

// Gives the entries of what it checked out, as `format_entry` has them.
std::string replay_work(const Git& repository, const MadeRepository& made, const LeftWork& work);

}  // namespace runwax::git
