#pragma once

#include "runwax/views/copy.hpp"
#include "runwax/views/tree.hpp"

// The one pass that reads a listed tree, hashes it, and writes its copy. For `runwax-plan`.
namespace runwax::views {

struct Transfer {
  int source = -1;
  int destination = -1;  // none: only hash
};

// Brings each entry up to date with what was read, and drops those that have vanished. The inode of
// a file that is copied becomes that of its copy.
void transfer_tree(const Transfer& transfer, Entries& entries, const CopyOptions& options);

// The same for a source that is one file, whose copy is named by the entry's path.
void transfer_file(const Transfer& transfer, Entry& entry, const CopyOptions& options);

// Gives a copy the owner that the options name, and the entry's permissions and time.
void finish_copy(int fd, const Entry& entry, const CopyOptions& options);

}  // namespace runwax::views
