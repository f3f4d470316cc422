#pragma once

#include <map>
#include <string>

#include "runwax/git/made_repository.hpp"

// A .git as a workload left it. git is shown only the parts that it needs, through a directory of
// ours, and so never reads that repository's config or hooks. This runs in a cell.
namespace runwax::git {

enum class Fifos : bool { kUnknown, kRuledOut };

class LeftRepository {
 public:
  // `made` is how it began, and must outlive this.
  LeftRepository(std::string program, std::string worktree, const MadeRepository& made,
                 Fifos fifos = Fifos::kUnknown);

  // Has the index and the ignore rules.
  [[nodiscard]] Git for_files() const;
  // Has the refs and their logs.
  [[nodiscard]] Git for_refs() const;
  // Has only the objects that the run began with.
  [[nodiscard]] Git as_it_began() const;
  // Has the objects that it has now, and no ref.
  [[nodiscard]] Git for_objects() const;

  // HEAD first, then the branches, the tags, the stashes, and what was left on a detached HEAD.
  [[nodiscard]] std::vector<Ref> list_work() const;
  // The same, and adds to `others` a line with the id of each ref that is neither one of those nor
  // a copy of another.
  [[nodiscard]] std::vector<Ref> list_work(std::string& others) const;
  // The paths of its linked worktrees, each with its commit. `refs` are from `list_work`.
  [[nodiscard]] std::map<std::string, std::string> list_worktrees(
      const std::vector<Ref>& refs) const;
  // Its refs are those of another, then.
  [[nodiscard]] bool is_linked_worktree() const;

 private:
  [[nodiscard]] std::string make_directory(const Words& alternates) const;
  [[nodiscard]] std::string make_directory_with(const Words& names) const;
  [[nodiscard]] std::vector<Ref> complete_work(const Git& git, std::vector<Ref> refs) const;
  [[nodiscard]] Words list_detached(const Git& git) const;

  std::string program_;
  std::string worktree_;
  std::string left_;  // the git directory
  const MadeRepository& made_;
};

}  // namespace runwax::git
