#pragma once

#include "runwax/cell/cell.hpp"

// The system calls that are left in a cell. This runs in the helper.
namespace runwax::cell {

void load_filter(const Cell& cell);

}  // namespace runwax::cell
