#pragma once

#include <string>
#include <vector>

#include "runwax/git/listing.hpp"
#include "runwax/views/baseline.hpp"

// What the differ finds when it compares a view with its baseline.
namespace runwax::changes {

// One path's two versions, neither a directory. A missing one is null.
struct Pair {
  [[nodiscard]] const std::string& path() const {
    return (after != nullptr ? after : before)->path;
  }
  [[nodiscard]] uint64_t new_size() const { return after != nullptr ? after->size : 0; }

  const views::Entry* before = nullptr;
  const views::Entry* after = nullptr;
  bool dropped = false;
};

// Patterns for the changes that need a closer look for a reason which the patch does not show: a
// .gitignore that stops ignoring a file of the host's, a link to a hidden file, a file that was
// moved out of git's sight, and one that was added by force among packages.
std::vector<std::string> protect_unseen(const views::Baseline& baseline,
                                        const git::Listing& listing, int view,
                                        const std::vector<Pair>& changed);

}  // namespace runwax::changes
