#pragma once

#include <span>
#include <vector>

#include "runwax/plan/description.hpp"
#include "runwax/sys/fd.hpp"

// Takes a run's published ports on the host's loopback. This runs in `create`, so that a port which
// is taken refuses the run before anything is made.
namespace runwax::supervisor {

// Each listening socket, with the run's port that it leads to.
std::vector<std::pair<sys::Fd, uint16_t>> listen_on_host(
    std::span<const plan::PublishedPort> ports);

}  // namespace runwax::supervisor
