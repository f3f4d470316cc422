#pragma once

#include <string>

// Where the three directories are unless a flag or the policy moves them. The caller is rootless
// unless it is root of the first user namespace. For `runwax` and `runwax-plan`.
namespace runwax::state {

std::string default_state_root();
// No variable moves these two, because engines strip the environment.
std::string default_config_dir();
std::string default_data_dir();

// The caller's home by the user database, also as uid 0 of rootless podman's user namespace.
std::string home_directory();

}  // namespace runwax::state
