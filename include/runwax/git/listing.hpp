#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

// What git says of a view's paths when its run has ended. A cell with git writes it, and the differ
// reads it.
namespace runwax::git {

enum class Mark : char {
  kAnswered = 'r',       // the top of a repository whose files git has listed
  kUnanswered = 'n',     // of one where git failed
  kDamaged = 'd',        // of one where git failed at anything
  kComplaint = 'e',      // no path, but git's words then
  kSkipped = 'k',        // in the copy at first, and now only outside a sparse checkout
  kOnlyCommitted = 'o',  // changed by a commit, and outside a sparse checkout
  kSeen = 's',           // new, and git tracks it or would add it; or a directory above such a path
  kTracked = 't',        // new, and in the index
  kUnconverted =
      'u',           // holds what the host's filter would have transformed, such as an LFS pointer
  kCommitted = 'c',  // differs between the first commit and the last, and was clean at first
  kLetGo = 'g',      // in the copy at first, and now git neither tracks it nor would add it
  kAdded = 'a',      // new, and in the index of the main repository
  kRefs = 'b',       // no path, but that repository's HEAD and branches
  kLost = 'l',       // work that neither the patch nor the bundle can carry
};

class Listing {
 public:
  static Listing parse(std::string_view text);
  [[nodiscard]] std::string text() const;

  void add(Mark mark, std::string_view path);
  // With the directories above it.
  void add_seen(std::string_view path);
  [[nodiscard]] bool has(Mark mark, std::string_view path) const;
  [[nodiscard]] std::vector<std::string> all(Mark mark) const;
  // Whether git has listed the repository that the path lies in.
  [[nodiscard]] bool answers_for(std::string_view path) const;

 private:
  std::set<std::string> records_;  // each a mark and a path
};

}  // namespace runwax::git
