#pragma once

#include <sys/stat.h>

#include <string>

#include "runwax/changes/patch.hpp"

// What a tree of the host has at a path now. For `apply`.
namespace runwax::changes {

struct Present {
  [[nodiscard]] bool is_directory() const { return handle && S_ISDIR(status.st_mode); }
  [[nodiscard]] bool is(Mode mode, std::string_view id) const {
    if (mode == Mode::kAbsent) {
      return !handle || is_directory();
    }
    return version.mode == mode && has_id(version.content, id);
  }

  sys::Fd handle;  // empty if there is nothing, or nothing short of following a symlink
  struct stat status{};
  Version version;
};

Present look_up(int tree, const std::string& path);

}  // namespace runwax::changes
