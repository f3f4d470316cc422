#pragma once

#include "runwax/cell/cell.hpp"

// The files that are left in a cell. This runs in the helper.
namespace runwax::cell {

// Landlock alone would not do, even where there is one. It cannot allow a file that is yet to
// replace /etc/resolv.conf, and it lets a process connect to any socket.
void change_root(const Cell& cell);

// With Landlock, in the root that `change_root` made.
void restrict_files(const Cell& cell);
// With Landlock, in the host's root.
void restrict_hosts_files(const Cell& cell, const std::string& temporary_directory);

}  // namespace runwax::cell
