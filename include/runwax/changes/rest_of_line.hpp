#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>

#include "runwax/changes/compare.hpp"

// A line's patch starts at its first input, and the tree may have the work of an earlier run of the
// line by now. That run is then the base of the merge, as a common commit is for git. For `apply`.
namespace runwax::changes {

// What the records say of a run's work and this tree.
enum class WasTaken : uint8_t {
  kNo,
  kPerhaps,  // as a branch, in part, or by another tree
  kYes,
};

struct EarlierPatch {
  std::string run;
  digest::Digest digest;
  bool has_omissions = false;
  WasTaken was_taken = WasTaken::kNo;
};

struct RestOfLine {
  std::optional<Patch> patch;  // nothing if the line's own will do
  std::string base;            // a run, or empty
  // Paths that stay otherwise than the line left them.
  std::set<std::string> rejected;    // the user has undone the base's change
  std::set<std::string> not_undone;  // it is not sure that a change is the line's to undo
};

// `earlier` begins with the line's first run. With `brings_rejected`, such files come again.
RestOfLine find_rest_of_line(const site::PrivateDirectory& data, const ChangeSet& set,
                             std::span<const EarlierPatch> earlier, int tree, bool brings_rejected);

}  // namespace runwax::changes
