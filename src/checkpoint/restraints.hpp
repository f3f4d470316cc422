#pragma once

#include <map>
#include <string>

#include "runwax/json/document.hpp"
#include "runwax/spec/config.hpp"

// The settings that confine a container, and that a restore takes from the checkpoint and not from
// the config. For `runwax-plan`.
namespace runwax::checkpoint {

// Each key, with a text for its value that is empty if it is not set.
using Restraints = std::map<std::string, std::string>;

Restraints restraints_of(const json::Document& document, const spec::Config& config);

// Fails if the config sets one to something else, which the restored processes would not have.
// Warns if none were saved, as by another runtime.
void require_restraints(const Restraints& saved, const Restraints& of_config, bool relabelled);

}  // namespace runwax::checkpoint
