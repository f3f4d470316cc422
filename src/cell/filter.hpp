#pragma once

#include "runwax/cell/cell.hpp"

// The system calls that are left in a cell. This runs in the helper.
namespace runwax::cell {

enum class Namespaces : bool { kOwn, kShared };

void load_filter(const Cell& cell, Namespaces namespaces);

}  // namespace runwax::cell
