#pragma once

#include <string>

#include "runwax/cli/verb.hpp"
#include "runwax/messages/live.hpp"

// What `allow` and `extend` share. For `runwax-plan`.
namespace runwax::cli {

inline constexpr const char* kSupervisorIsDeaf =
    "its supervisor takes no orders: it is of an earlier release, or could not make its socket";

// Has the run's supervisor sign the order and carry it out, and prints what came of it.
void amend_run(const Globals& globals, const std::string& name, const messages::LiveOrder& order,
               bool as_json);

}  // namespace runwax::cli
