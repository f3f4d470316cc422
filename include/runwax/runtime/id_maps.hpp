#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <string_view>

#include "runwax/spec/mount.hpp"
#include "runwax/sys/fd.hpp"

// The id maps of user namespaces. For the runtime, the guard and the receipt hook.
namespace runwax::runtime {

// Goes through newuidmap and newgidmap where the caller's own rights do not reach.
void write_id_maps(pid_t process, const spec::IdMappings& mappings);
// As the caller sees them.
spec::IdMappings read_id_maps(pid_t process);
// Those of an open user namespace beneath the caller's.
spec::IdMappings read_id_maps_of(int user_namespace);
// A user namespace with no process in it.
sys::Fd make_user_namespace(const spec::IdMappings& mappings);

std::string format_id_map(std::span<const spec::IdMapping> map);
std::vector<spec::IdMapping> parse_id_map(std::string_view text);

}  // namespace runwax::runtime
