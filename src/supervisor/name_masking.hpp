#pragma once

#include <string>
#include <vector>

#include "runwax/layout/secrets.hpp"

// The workload chooses the names that it looks up, and could so have a secret signed into the
// journal, or shown on a screen. The supervisor masks them before anybody sees them.
namespace runwax::supervisor {

// What the rules spell out stays, so that the receipt still says where a connection went.
std::string without_secret(const std::string& name, const layout::Secrets& secrets,
                           const std::vector<policy::EgressRule>& rules);

}  // namespace runwax::supervisor
