#pragma once

#include <string>
#include <vector>

#include "runwax/changes/originals.hpp"
#include "runwax/changes/protected.hpp"
#include "runwax/site/directories.hpp"

// Applies a change set to a tree of the host, whole or not at all. For the verb `apply`.
namespace runwax::changes {

struct ApplyOptions {
  bool dry_run = false;
  bool allow_protected = false;
  bool reverse = false;
  std::vector<std::string>
      paths;          // as the patch has them. If there are any, only those and all beneath
  Additions protect;  // with the tree's prefix in the patch's paths
  Originals originals;
};

struct Applied {
  std::vector<FileChange> changes;
  std::vector<std::string> merged;  // with edits of the host's
  // If either has a path, nothing was changed.
  std::vector<std::string> conflicts;
  std::vector<std::string> protected_paths;
  bool already = false;  // the tree had every change before

  [[nodiscard]] bool refused() const { return !conflicts.empty() || !protected_paths.empty(); }
};

// All of the patch or none. Follows no symlink beneath `tree`, which is open for reading.
Applied apply_patch(const site::PrivateDirectory& data, int patch, int tree,
                    const ApplyOptions& options);

}  // namespace runwax::changes
