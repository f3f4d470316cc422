#pragma once

#include <string_view>

#include "runwax/spec/mount.hpp"

// The mount option `idmap=VALUE`, which podman 4.3 leaves to the runtime. For `runwax` and
// `runwax-plan`.
namespace runwax::spec {

// From a value such as "uids=0-1000-10#10-2000-5;gids=@0-1-10". A kind of id that it leaves out is
// mapped as in the container, and a range with "@" leads to ids of the container.
IdMappings parse_id_map_option(std::string_view value, const IdMappings& of_container);

}  // namespace runwax::spec
