#pragma once

#include <string>

#include "runwax/git/made_repository.hpp"

// Files that a filter transforms on the host, as git-lfs and git-crypt do. The view has them as the
// host's worktree does, and neither the filter nor its key. So it gets a filter of ours, which only
// swaps each such file with the blob that stands for it. For `create`.
namespace runwax::git {

struct FilterFiles {
  std::string config;
  std::string attributes;
  std::map<std::string, std::string> swapped;
};

// Puts the filter and its tables in the shared directory, and gives the lines that turn it on.
FilterFiles share_filtered_files(const FoundRepository& found, std::span<const IndexEntry> index,
                                 const RepositoryPlaces& places);

// For a path from the directory that holds what all repositories of a view share.
bool is_filter_table(std::string_view path);

// Makes the tables again.
void share_stored_files(const MadeRepository& made, const views::Baseline& input, int shared);

}  // namespace runwax::git
