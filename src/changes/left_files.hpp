#pragma once

#include "runwax/changes/store.hpp"
#include "runwax/changes/take.hpp"

// The files that a change set leaves, read in a cell, since a workload chose them. For `create`,
// when a run continues another.
namespace runwax::changes {

// Paths start at the view.
struct LeftFiles {
  sys::Fd contents;
  views::Entries written;  // with their offsets in that
  std::set<std::string, std::less<>> removed;
  std::vector<std::string> protected_;  // the first few, as the patch has them
  // As the lists of originals.hpp.
  std::vector<std::string> let_go;
  std::vector<std::string> only_committed;
  std::vector<std::string> omitted_in_commits;
  std::vector<std::string> added;
  std::vector<std::string> left_out;
  std::string refs;
};

// The contents go to a nameless file in `room`. The caller has one thread.
LeftFiles read_left_files(const ChangeSet& set, const Input& input, int room);

}  // namespace runwax::changes
