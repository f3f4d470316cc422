#pragma once

#include "runwax/changes/store.hpp"

// The difference between what two runs made of one input. For the verb `diff`.
namespace runwax::changes {

// Gives `to` with a patch from the files of `from` to its own, which no receipt names, and with the
// secrets of both.
ChangeSet compare_change_sets(const site::PrivateDirectory& data, const ChangeSet& from,
                              ChangeSet to);

}  // namespace runwax::changes
