#pragma once

#include <functional>

#include "runwax/supervisor/egress.hpp"

// A program's last write returns long before a slow peer has the bytes. The kernel would go on
// sending them after the program has exited, so the supervisor has the relay do the same.
namespace runwax::supervisor {

// Returns once they have arrived or move no more, at `end`, or when `is_called_off`, which is
// asked only if they take a while.
void drain_last_bytes(Egress& egress, sys::Deadline end,
                      const std::function<bool()>& is_called_off);

// A line for stderr for each place that did not get all its bytes.
std::vector<std::string> describe_cuts(const receipt::Traffic& traffic);

}  // namespace runwax::supervisor
