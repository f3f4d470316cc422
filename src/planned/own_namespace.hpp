#pragma once

#include "runwax/spec/config.hpp"

// Lets `create` make mounts when its caller has no privilege.
namespace runwax::planned {

// Whether the caller can make and fill mounts.
bool has_privilege();

// Makes a caller without privilege root of a new user and mount namespace, and rewrites the
// config's id maps to start from there.
void enter_own_namespace(spec::Config& config);

}  // namespace runwax::planned
