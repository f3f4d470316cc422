#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runwax/git/program.hpp"
#include "runwax/views/repository.hpp"

// What git on the host says of a directory in a worktree. For `runwax-plan`, which has a cell ask.
namespace runwax::git {

// The repository that holds a directory.
struct Location {
  [[nodiscard]] HostRepository on_host(const std::string& program) const;

  sys::Fd top;                                       // of its worktree
  std::string prefix;                                // the directory's path from there
  std::optional<views::GitDirectories> directories;  // nothing if its .git is damaged
};

// Looks upwards as git does. `origin` bounds the pointers of a .git that lies beneath it.
std::optional<Location> locate(int directory, int origin, std::string_view label);

// In place of the changed paths, if git could not tell them. It is stored with a line's input.
inline constexpr std::string_view kUnknownStatus = "?";

// Lists are as git prints them with -z, and their paths start at the surveyed directory.
struct Survey {
  [[nodiscard]] bool is_sha256() const { return config.starts_with("[extensions]"); }

  std::string failure;  // git's own words. Only `untracked` and `excludes` are known then
  std::string index;    // of `ls-files --stage -v`
  std::string untracked;
  std::string excludes;  // the ignore rules from outside the directory; "*" if it is ignored itself

  // The rest is only of a whole survey.
  std::string status;      // of `status --porcelain`, without untracked files, or `kUnknownStatus`
  std::string refs;        // lines of ID, NAME and, for a symbolic one, TARGET. HEAD is the first
  std::string config;      // for the view
  std::string attributes;  // from outside the directory, and weaker than its own
  std::string last_attributes;  // from info/attributes, which is stronger
  std::string filters;          // lines with the name of each that the host has
  std::string filtered;         // the tracked files that a filter of the host's transforms
};

enum class Extent : bool { kFiles, kWhole };

Survey survey(const HostRepository& repository, const std::string& prefix, Extent extent,
              const Words& private_directories);

inline constexpr std::string_view kSubmoduleMode = "160000";

struct IndexEntry {
  [[nodiscard]] bool is_skipped() const { return flag == 'S' || flag == 's'; }
  [[nodiscard]] bool is_assumed_unchanged() const { return flag >= 'a'; }
  [[nodiscard]] bool is_submodule() const { return mode == kSubmoduleMode; }

  char flag = 'H';
  std::string_view mode;
  std::string_view id;
  std::string_view path;
  std::string_view record;  // as `update-index --index-info` takes it
};

std::vector<IndexEntry> parse_index(std::string_view listing);

// In a list of refs, in place of the id of a branch that has no commit yet.
inline constexpr std::string_view kUnborn = "-";

inline constexpr std::string_view kBranches = "refs/heads/";

struct Ref {
  // Such as MERGE_HEAD.
  [[nodiscard]] bool is_of_unfinished_merge() const {
    return name.ends_with("_HEAD") && name.find('/') == std::string::npos;
  }

  std::string id;  // empty for a branch that has no commit yet
  std::string name;
  std::string target;
};

std::vector<Ref> parse_refs(std::string_view lines);
// In that form: HEAD, those of an unfinished merge, and all that match the patterns.
std::string list_refs(const Git& git, const Words& patterns);

}  // namespace runwax::git
