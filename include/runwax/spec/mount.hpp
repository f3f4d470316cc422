#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/json/document.hpp"

// A mount of the config, with its options and its id mappings. For `runwax` and `runwax-plan`.
namespace runwax::spec {

struct IdMapping {
  uint32_t container_id = 0;
  uint32_t host_id = 0;
  uint32_t size = 0;

  bool operator==(const IdMapping&) const = default;
};

struct IdMappings {
  std::vector<IdMapping> uids;
  std::vector<IdMapping> gids;

  [[nodiscard]] bool empty() const { return uids.empty() && gids.empty(); }
};

std::optional<uint32_t> outer_id(std::span<const IdMapping> map, uint32_t inner);

enum class IdMapDepth { kNone, kTop, kRecursive };

// What a bind mount does with a symlink at either of its ends. By default it follows both.
struct LinkOptions {
  bool copy_source = false;  // the same link is made at the destination, and nothing is mounted
  bool bind_source = false;
  bool cover_destination = false;

  // The options that are set, by their names.
  [[nodiscard]] std::vector<std::string> words() const;
};

// A mount's `options`, sorted by how each reaches the kernel.
struct MountOptions {
  unsigned long flags = 0;                 // MS_* that were set
  unsigned long cleared = 0;               // MS_* that were turned off by name, such as by "rw"
  std::vector<unsigned long> propagation;  // MS_PRIVATE and the like, perhaps with MS_REC
  uint64_t recursive_set = 0;              // MOUNT_ATTR_*, from "rro" and the like
  uint64_t recursive_clear = 0;
  IdMapDepth id_map = IdMapDepth::kNone;
  std::optional<std::string> id_map_value;  // of idmap=VALUE
  LinkOptions links;
  bool copy_up = false;
  std::vector<std::string> data;  // for the filesystem
};

struct Mount {
  std::string destination;  // absolute
  std::string type;
  std::string source;  // absolute for a bind mount
  MountOptions options;
  IdMappings id_mappings;
  std::string key;  // such as "mounts[3]", for messages

  [[nodiscard]] bool is_bind() const;
  [[nodiscard]] bool is_read_only() const;
};

MountOptions parse_mount_options(const std::vector<std::string>& words);
std::vector<std::string> known_mount_options();
Mount parse_mount(const json::Node& mount, std::string_view bundle, const IdMappings& of_container);
// The first option that means nothing to a bind mount, if it is one, and that no engine acts on.
std::optional<std::string> unknown_bind_option(const Mount& mount);
// Reads `uidMappings` and `gidMappings` of the node.
IdMappings parse_id_mappings(const json::Node& owner);

}  // namespace runwax::spec
