#pragma once

#include <string>
#include <string_view>
#include <vector>

// What keeps a `direct` view from changing the host's repositories, or making a privileged file.
// For `create`.
namespace runwax::views {

// A path in the view that becomes a mount point, and so can be neither renamed nor removed.
struct Shield {
  std::string path;
  bool read_only = false;  // otherwise it only lies above one that is
};

inline constexpr size_t kMaxShields = 1000;

// One for each .git in the source, for each path that git runs or reads as config, and for each
// directory above those; parents come first. Refuses a source with a setuid, setgid or capability
// file, since a write through a mapping keeps those.
std::vector<Shield> survey_direct_source(int source, std::string_view label);

}  // namespace runwax::views
