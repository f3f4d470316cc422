#pragma once

#include "runwax/views/tree.hpp"

// A tree's entries as text, for a tree whose content is kept in one file. For `runwax-plan`.
namespace runwax::views {

// All but the inode.
std::string format_entry(const Entry& entry);

// Reads that much of the file, from `offset` on, and sorts the entries. Fails on a path that could
// leave the tree, so the text need not be trusted.
Entries read_entries(int file, uint64_t offset = 0, uint64_t size = UINT64_MAX);

}  // namespace runwax::views
