#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "runwax/changes/patch.hpp"
#include "runwax/views/baseline.hpp"

// Which changes need a person's consent, because they act before or without a review. `create`
// notes what the input adds to the rules; `diff`, `apply` and the gate judge a patch by them.
namespace runwax::changes {

// What one grant adds to the built-in rules, which it cannot lift.
struct Additions {
  std::vector<std::string> patterns;  // as in a .gitignore at the top of the grant
  std::string prefix;                 // the grant's path in its repository
};

// The changed paths that CI, git, a shell, an editor, an agent or a package manager obeys unasked,
// links that lead out of the tree, and new files that the patch hides from git. `changes` are from
// `summarize`.
std::vector<std::string> protected_paths(std::span<const FileChange> changes,
                                         const Additions& additions);
// The same for a commit, whose files git shows whatever it ignores.
std::vector<std::string> protected_in_commit(std::span<const FileChange> changes,
                                             const Additions& additions);

// Further additions, for one who has only the patch: what the git configuration of `source` names,
// what its protected symlinks lead to, and which of its symlinks lead out. None has a host's path.
std::vector<std::string> protected_by_input(const views::Baseline& baseline, int source,
                                            std::span<const std::string> additions);

// As `protected_paths`, with what the tree's links and git configuration, the user's too, add now.
std::vector<std::string> protected_in_tree(std::span<const FileChange> changes, Additions additions,
                                           int tree);
// What that git configuration names, for the repository that holds the tree.
std::vector<std::string> patterns_used_by_git(int tree);

// Additions for just these paths, or for every path if a receipt has no room for them.
std::vector<std::string> patterns_for(const std::set<std::string>& paths);

// The first few, each cut short if it is long.
std::vector<std::string> name_in_receipt(std::vector<std::string> paths);

// The first few, printable, for a message.
std::string list_paths(std::span<const std::string> paths);

}  // namespace runwax::changes
