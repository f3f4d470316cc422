#pragma once

#include <string>
#include <vector>

#include "runwax/site/directories.hpp"
#include "runwax/sys/units.hpp"

// What all runs of one project share: the content of their baselines, and the packs of its history.
// A store is stores/HEX in the data directory. It is only a cache, and a run keeps what it uses of
// it open or linked, so it can be removed at any time. For `create` and `prune`.
namespace runwax::views {

class ProjectStore {
 public:
  // Makes it if it is missing, and keeps others out for as long as this lives.
  ProjectStore(const site::PrivateDirectory& data, const std::string& project);

  [[nodiscard]] const site::PrivateDirectory& directory() const { return directory_; }

 private:
  site::PrivateDirectory directory_;
};

// Removes the stores that were last used before that time, and those whose project is gone. Gives
// the paths of their projects.
std::vector<std::string> prune_stores(const site::PrivateDirectory& data, sys::Time before,
                                      bool dry_run);

}  // namespace runwax::views
