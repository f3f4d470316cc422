#pragma once

#include <string>
#include <vector>

#include "runwax/views/copy.hpp"

// What must be covered in a directory that a run sees without a copy. For `create`.
namespace runwax::git {

// Paths from the directory at `path` in the source on: each .git, and what `hide` matches. Refuses
// a directory that holds a secret's file.
std::vector<std::string> find_hidden_in_borrowed(int source, const std::string& path,
                                                 const views::CopyOptions& options);

}  // namespace runwax::git
