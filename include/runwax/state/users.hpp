#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "runwax/sys/passwd.hpp"

// The host's users. For `runwax` and `runwax-plan`.
namespace runwax::state {

// By the host's user database, directory services included.
std::optional<sys::PasswdEntry> find_host_user(uid_t uid);

}  // namespace runwax::state
