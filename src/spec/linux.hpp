#pragma once

#include "runwax/spec/config.hpp"

// The parsers of the config's key `linux`. For `runwax` and `runwax-plan`.
namespace runwax::spec {

// Fills the part of `config` that comes from the key `linux`.
void parse_linux(const json::Node& node, Config& config);
// Needs the namespaces to have been parsed.
StringPairs parse_sysctls(const json::Node& map, const Config& config);
// Whether the container has such a namespace, and it is not the caller's own joined by path.
bool has_private_namespace(const Config& config, int flag);

}  // namespace runwax::spec
