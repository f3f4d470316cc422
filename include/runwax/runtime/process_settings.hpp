#pragma once

#include <string>
#include <vector>

#include "runwax/spec/process.hpp"

// The capabilities and the environment that a process really gets. For `runwax` and `runwax-plan`.
namespace runwax::runtime {

// What the process asks for, less what the kernel would not give. Warns of the rest.
spec::Capabilities grantable_capabilities(const spec::Process& process,
                                          spec::CapabilitySet available);
// The last value of a variable wins, in the place of its first.
std::vector<std::string> without_repeats(const std::vector<std::string>& env);

}  // namespace runwax::runtime
