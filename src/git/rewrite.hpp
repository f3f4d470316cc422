#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>

#include "runwax/git/branch.hpp"
#include "runwax/git/commits.hpp"

// Makes a run's commits into those that the same commands would have made on the host: with the
// rest of the repository around a subdirectory, and with the host's filters applied, so that a file
// of git-crypt's is encrypted. Each gets a trailer that names its run; without that, all others
// keep their ids. This runs in a cell.
namespace runwax::git {

// Of the first commit of a subdirectory's view. The id of the host's commit ends the message.
inline constexpr std::string_view kRootAuthor = "runwax <>";
inline constexpr std::string_view kRootMessage = "This directory as of ";

class Rewriter {
 public:
  // `host` has only the host's objects. `git` has those of the run too, and an index of its own.
  // `needs_filters` if the run had files in plain text that the repository stores otherwise.
  Rewriter(Git host, Git git, std::string prefix, bool needs_filters);

  // `root`, the first commit of a subdirectory's view, stands for `base`, which is the host's.
  void begin_at(const std::string& root, const std::string& base);
  // A commit is of the first of these runs whose end reaches it, or else of the last. `excluded`
  // has the revisions that are the host's.
  void name_runs(const std::vector<RunOfLine>& runs, const std::string& excluded);
  [[nodiscard]] const std::vector<MadeCommit>& named() const { return named_; }
  // All that these revisions reach. Gives the paths that they change, from the top.
  std::set<std::string> rewrite(const std::string& revisions);
  [[nodiscard]] std::string counterpart_of(const std::string& commit) const;

  // Those of the paths that have a filter, by the attributes in the index or else in the host's
  // worktree, each with its name. Fails if one is needed, and missing.
  [[nodiscard]] std::map<std::string, std::string> select_filtered(const Words& paths) const;
  // Stores a file's content as `git add` would with that filter, and gives the blob's id.
  [[nodiscard]] std::string clean(const std::string& path, const std::string& filter, int content);
  // The paths that `clean` has stored, since the last call, as neither their content nor its
  // git-lfs pointer.
  std::set<std::string> take_filtered() { return std::exchange(filtered_, {}); }
  // Otherwise git stores the content as it is when a filter fails.
  [[nodiscard]] Git requiring_filters() const;

 private:
  [[nodiscard]] bool meets_filter(const Words& commits, const Words& paths) const;
  // The tree of `onto`, with what differs between `from` and `commit`.
  std::string make_tree(const std::string& commit, const std::string& from,
                        const std::string& onto);
  std::string make_tree_and_parents(const std::string& commit, std::span<const std::string> parents,
                                    std::string_view text);
  [[nodiscard]] std::string parent_lines(std::span<const std::string> parents) const;
  void rewrite_commit(const Words& commit_and_parents, bool keeps_tree);

  Git host_;
  Git git_;
  std::string prefix_;
  std::string base_;
  Words filters_;  // the names of those that the host has
  bool needs_filters_;
  std::map<std::string, std::string> counterparts_;
  std::map<std::string, std::string> earlier_runs_;  // by the commits that they made
  std::string last_run_;
  std::vector<MadeCommit> named_;
  std::set<std::string> filtered_;
};

}  // namespace runwax::git
