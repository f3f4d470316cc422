#pragma once

#include "runwax/spec/config.hpp"

// podman's --publish leaves no trace in the config, so this looks the container up in podman's
// database. For `create` and `check`.
namespace runwax::plan {

// False also under another engine, and if the database cannot tell.
bool podman_publishes_ports(const spec::Config& config);

}  // namespace runwax::plan
