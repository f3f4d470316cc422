#pragma once

#include <string>
#include <string_view>

// Our programs find each other relative to their own place, so an installed tree can be moved. For
// any process.
namespace runwax::sys {

// The path of the running program.
const std::string& own_path();
// For a program that was executed through a descriptor, whose path the kernel no longer knows.
void set_own_path(std::string path);

std::string runtime_path();
std::string receipt_hook_path();
std::string helper_path(std::string_view name);
std::string share_path(std::string_view name);

}  // namespace runwax::sys
