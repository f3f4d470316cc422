#pragma once

#include <vector>

#include "runwax/layout/layout.hpp"
#include "runwax/policy/secrets.hpp"

// A secret reaches the workload through memory alone: the state keeps the engine's config.json.
namespace runwax::layout {

using Secrets = std::vector<policy::SecretValue>;

// NAME=VALUE of each that arrives in a variable.
std::vector<std::string> secret_variables(const Secrets& secrets);
// Each takes the place of the engine's variable of that name.
void set_secret_variables(const std::vector<std::string>& entries, spec::Process& process,
                          plan::VariableNames& names);
void place_secrets(const Secrets& secrets, Layout& layout);

}  // namespace runwax::layout
