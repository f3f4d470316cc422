#pragma once

#include <ctime>
#include <map>
#include <string>

#include "runwax/views/copy.hpp"
#include "runwax/views/ignore.hpp"

// The record of a view's input, against which its changes are found. `create` makes it, and the
// supervisor keeps it.
namespace runwax::views {

// What a writable view held before the workload ran. It needs neither the source nor the view.
struct Baseline {
  Measurement measurement;
  Entries entries;  // outside .git, with the inodes of the copies
  sys::Fd store;    // their content
  Patterns hidden;
  IgnoreRules ignored;
  timespec filled{};  // when the copy was complete
  // Of small files that `hide` left out. git brings one back that is tracked, which is no change.
  std::map<std::string, digest::Digest> hidden_files;
};

// Nothing unless it is a regular file of at most 1 MiB that can be opened.
std::optional<digest::Digest> digest_of_small_file(int root, std::string_view path);

// As `copy_into`, in the same single pass. `store` is an empty file. The baseline is of the
// destination directory, so a tree takes no name.
Baseline copy_with_baseline(int source, int destination_directory, const std::string& name,
                            const CopyOptions& options, sys::Fd store);

}  // namespace runwax::views
