#pragma once

#include <ctime>
#include <string>

#include "runwax/views/copy.hpp"
#include "runwax/views/ignore.hpp"

namespace runwax::views {

// What a writable view held before the workload ran. It needs neither the source nor the view.
struct Baseline {
  Measurement measurement;
  Entries entries;  // outside .git, with the inodes of the copies
  sys::Fd store;    // their content
  Patterns hidden;
  IgnoreRules ignored;
  timespec filled{};  // when the copy was complete
};

// As `copy_into`, in the same single pass. `store` is an empty file. The baseline is of the
// destination directory, so a tree takes no name.
Baseline copy_with_baseline(int source, int destination_directory, const std::string& name,
                            const CopyOptions& options, sys::Fd store);

}  // namespace runwax::views
