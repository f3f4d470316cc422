#pragma once

#include <span>
#include <string>
#include <string_view>

#include "runwax/views/copy.hpp"
#include "runwax/views/tree.hpp"

// The one pass that reads a listed tree, hashes it, and writes its copy. For `runwax-plan`.
namespace runwax::views {

// Content that is not at the entry's own path in the source: another directory's, or given text.
struct Graft {
  sys::Fd directory;
  std::string place;  // of that directory, in the copy
  std::string text;
};

struct Transfer {
  int source = -1;
  int destination = -1;  // none: only hash
  int store = -1;        // a file that also gets the content of each entry outside .git
  std::span<const Graft> grafts;
};

struct Location {
  int root = -1;  // none: the entry is given text
  std::string_view path;
};

Location locate(const Transfer& transfer, const Entry& entry);

// Brings each entry up to date with what was read, and drops those that have vanished. With a
// store, an entry's inode becomes that of its copy.
void transfer_tree(const Transfer& transfer, Entries& entries, const CopyOptions& options);

// The same for a source that is one file, whose copy is named by the entry's path.
void transfer_file(const Transfer& transfer, Entry& entry, const CopyOptions& options);

// Gives a copy the owner that the options name, and the entry's permissions and time.
void finish_copy(int fd, const Entry& entry, const CopyOptions& options);

}  // namespace runwax::views
