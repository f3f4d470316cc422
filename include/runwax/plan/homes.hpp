#pragma once

#include <string>
#include <vector>

// Finds the host's home directories, so that `create`, `check` and `enroll` can keep them, and the
// keys in their hidden entries, out of a `within` path.
namespace runwax::plan {

// Empty if the user database does not know the caller.
std::string callers_home();

// Those of the caller, of local accounts, and of whoever owns `path` or a directory above it, whom
// only a directory service may know. Also /home itself. They need not exist.
std::vector<std::string> find_homes(const std::string& path);

// The paths of the home's hidden entries that are symlinks, as managers of dotfiles make them.
std::vector<std::string> hidden_links_in(const std::string& home);

}  // namespace runwax::plan
