#pragma once

#include "runwax/changes/store.hpp"

// Patches between what two runs made of one input. For the verbs `diff` and `apply`.
namespace runwax::changes {

// Gives `to` with a patch from the files of `from` to its own, which no receipt names, and with the
// secrets of both.
ChangeSet compare_change_sets(const site::PrivateDirectory& data, const ChangeSet& from,
                              ChangeSet to);

struct Patch {
  sys::Fd patch;
  sys::Fd originals;
};

struct EarlierPatch {
  digest::Digest digest;
  bool was_applied = false;  // by the record
};

// A line's patch starts at its first input, and the tree may have the work of an earlier run of the
// line by now. This gives a patch that starts at that work, file by file, or nothing if the tree
// has none of it. `earlier` begins with the line's first run.
std::optional<Patch> patch_since_taken(const site::PrivateDirectory& data, const ChangeSet& set,
                                       std::span<const EarlierPatch> earlier, int tree);

}  // namespace runwax::changes
