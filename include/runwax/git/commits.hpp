#pragma once

#include <map>
#include <string>
#include <vector>

#include "runwax/git/survey.hpp"

// Bundles, and what their commits change. All but `read_bundle_header` runs in a cell.
namespace runwax::git {

inline constexpr std::string_view kNoMode = "000000";
// In a bundle, beside branches and tags: each stash, and each commit that was left on a detached
// HEAD. Both are numbered from 0.
inline constexpr std::string_view kStashes = "refs/stash-";
inline constexpr std::string_view kDetached = "refs/detached-";

// Such as `fix`, `v1` or `stash-0`.
std::string short_name(const Ref& ref);

struct BundleHeader {
  std::vector<Ref> refs;
  Words prerequisites;
  off_t size = 0;  // the pack follows
};

BundleHeader read_bundle_header(int bundle);
// git names each object by its content as it takes it, so none can pose as another afterwards.
BundleHeader unbundle(const Git& git, int bundle);

struct ChangedPath {
  std::string path;
  std::string old_mode;  // in octal; `kNoMode` where there is nothing
  std::string new_mode;
  std::string old_id;
  std::string new_id;
};

// Each commit is held against each of its parents, and each such difference has a list.
std::vector<std::vector<ChangedPath>> list_changes(const Git& git, const Words& commits);
std::string or_empty_tree(const Git& git, const std::string& commit);
// Either may be empty, for no commit.
std::vector<ChangedPath> list_changes_between(const Git& git, const std::string& from,
                                              const std::string& to);
// From that commit to the index.
std::vector<ChangedPath> list_staged(const Git& git, const std::string& commit);

// As `update-index -z --index-info` takes it.
std::string index_record(std::string_view mode, std::string_view id, std::string_view path);

enum class Attributes : bool { kOfWorktree, kOfIndex };

// Of these paths, those whose attributes name a filter, each with that name.
std::map<std::string, std::string> find_filtered(const Git& git, const Words& paths,
                                                 Attributes from = Attributes::kOfWorktree);

}  // namespace runwax::git
