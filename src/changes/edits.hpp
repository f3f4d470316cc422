#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runwax/changes/apply.hpp"

// Fits a patch to a tree as it is now, with the host's own edits. For `apply`.
namespace runwax::changes {

struct Edit {
  FileChange change;               // from what the tree has, at its path there
  size_t section = 0;              // of the patch
  std::optional<Content> content;  // nothing: the section gives it
};

struct Edits {
  std::vector<Edit> list;  // without what the tree has already
  // Paths in the tree.
  std::vector<std::string> merged;
  std::vector<std::string> conflicts;
};

// Of the sections that the options choose, in the direction that they ask for. `chosen` gets these
// sections, turned round if need be.
Edits fit_patch(int patch, int tree, const ApplyOptions& options, std::vector<FileChange>& chosen);

}  // namespace runwax::changes
