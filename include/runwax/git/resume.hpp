#pragma once

#include "runwax/git/end_of_run.hpp"

// A view's repositories for a run that continues another: as they were made for the first run of
// the line, whatever the host's have become since, and with the commits of the line. For `create`.
namespace runwax::git {

// `room` is the directory in which `copy_source` made them. Takes from it what
// `restore_repositories` needs, and costs little space, since the packs are links.
void store_repositories(const ViewRepositories& repositories, int room, int stored);

// What the earlier run left in the main repository. Paths start at the view.
struct LeftWork {
  int bundle = -1;  // none if it made no commit
  std::string head;
  std::string refs;  // HEAD and the branches, as `list_refs` has them; empty if they are not known
  const views::Entries* input = nullptr;
  Words written;  // by the patch, sorted
  Words removed;
  Words let_go;
  Words only_committed;
  Words to_check_out;    // files that the patch lacks, and HEAD has
  views::Entries added;  // new files that git tracks
  int contents = -1;     // of those. What is checked out is appended
};

struct RestoreOrder {
  const ViewRepositories& repositories;
  const SourceRules& rules;
  int stored = -1;
  int room = -1;  // an empty directory on that filesystem, as for `copy_source`
};

// The first step, which does not touch the view. Gives those of `to_check_out` that the commits
// changed: a file with its offset in `contents`, and one that is gone as a directory. The caller
// has one thread.
views::Entries restore_repositories(const RestoreOrder& order, const views::Baseline& input,
                                    const LeftWork& work);

// The second, once the view holds the files. Adds to their entries.
void place_repositories(const RestoreOrder& order, int view, views::Entries& entries);

}  // namespace runwax::git
