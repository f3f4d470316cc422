#pragma once

#include <map>
#include <string>

#include "runwax/git/names.hpp"
#include "runwax/git/selection.hpp"

// The .git of a view. It is made and not copied, so it holds the history that the branches, tags
// and HEAD reach, an index, a config of ours, and nothing else. Its objects lie outside the view,
// where the workload can only read them. For `create`.
namespace runwax::git {

// What the end of a run needs to know of one. It is stored with the change set too.
struct MadeRepository {
  static constexpr int kVersion = 1;

  [[nodiscard]] size_t id_size() const { return sha256 ? kSha256IdSize : kSha1IdSize; }

  std::string path;    // of its worktree, in the view
  std::string shared;  // where the workload finds its objects
  bool sha256 = false;
  std::string head;  // empty if there is no commit yet
  Words tips;        // the commits of its refs
  std::string shallow;
  bool is_partial = false;
  Words filtered;                              // the files that a filter of the host's transforms
  std::map<std::string, std::string> swapped;  // of those, each that ours swaps with a blob
};

struct RepositoryPlaces {
  int view = -1;    // holds the copy of the files already
  int work = -1;    // an empty directory, which gets the .git as `made`
  int shared = -1;  // another on the same filesystem, which gets what the workload only reads
  std::string shared_target;  // where the workload finds that
};

// `objects` are the repository's directories of them. The caller has one thread.
MadeRepository make_repository(const FoundRepository& found, const std::vector<sys::Fd>& objects,
                               const SourceRules& rules, const RepositoryPlaces& places,
                               const site::PrivateDirectory& data);

// Copies a .git to the worktree at `path` in the view, and adds its entries to those of the view.
void copy_git_directory(int made, int view, const std::string& path,
                        const views::CopyOptions& of_view, views::Entries& entries);

}  // namespace runwax::git
