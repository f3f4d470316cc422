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

}  // namespace runwax::changes
