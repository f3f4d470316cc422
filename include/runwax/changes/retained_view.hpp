#pragma once

#include "runwax/changes/take.hpp"
#include "runwax/git/end_of_run.hpp"

// A `retain` grant: `create` fills its view, and the supervisor has its changes collected.
namespace runwax::changes {

struct RetainedView {
  // Detached ones, for git's cell.
  struct Mounts {
    const sys::Fd* view = nullptr;
    sys::Fd shared;
    std::string shared_target;
  };

  std::string alias;
  std::string host_directory;  // what the view stands for
  sys::Fd view;
  int room = -1;  // the directory that holds its stored input, until there is a change set
  Input input;
  git::ViewRepositories repositories;
  std::vector<std::string> protect;  // additions to the protected paths
  std::vector<Mounts> mounts;        // if the view has a repository: for its end, and for saves
};

}  // namespace runwax::changes
