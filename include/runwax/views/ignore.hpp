#pragma once

#include <functional>
#include <map>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <unordered_set>

#include "runwax/views/copy.hpp"
#include "runwax/views/patterns.hpp"
#include "runwax/views/tree.hpp"

// Which files of a tree git ignores. For `runwax-plan`: `create`, the supervisor and the verbs that
// read trees.
namespace runwax::views {

inline constexpr size_t kMaxIgnoreBytes = size_t{4} << 20;

// A tree's own ignore rules: its .gitignore files and each repository's info/exclude. The user's
// and the system's are never read, so the result is the same on any machine.
class IgnoreRules {
 public:
  // Reads the rules of the directory at `path`. `git_directory` is that of the repository which
  // begins there, or -1.
  void read(const std::string& path, int directory, int git_directory, std::string_view label);
  // Puts these in place of the .gitignore of the directory at `path`.
  void replace(const std::string& path, Patterns rules) { levels_[path].ignore = std::move(rules); }
  // Whether the path, or a directory above it, is ignored.
  [[nodiscard]] bool exclude(std::string_view path, bool is_directory) const;

 private:
  struct Level {
    Patterns ignore;
    Patterns repository_exclude;
    bool begins_repository = false;
  };

  [[nodiscard]] bool match(std::string_view path, bool is_directory) const;

  std::map<std::string, Level, std::less<>> levels_;
  size_t bytes_ = 0;
  size_t lines_ = 0;
};

// What git would see of a tree that is being listed: all that is tracked or not ignored.
class GitFilter {
 public:
  GitFilter(int origin, const CopyOptions& options) : origin_(origin), options_(options) {}

  void enter(const std::string& path, int directory);
  [[nodiscard]] bool keeps(const Entry& entry) const;
  // Git has no empty directories, so one that held only ignored files must not stay behind.
  void drop_untracked_directories(Entries& entries) const;

 private:
  void read_index(const std::string& path, int git_directory);

  int origin_;
  const CopyOptions& options_;
  mutable std::shared_mutex mutex_;
  IgnoreRules rules_;
  std::unordered_set<std::string> tracked_;  // with the directories above them
};

}  // namespace runwax::views
