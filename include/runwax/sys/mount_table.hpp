#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

// A process's mount table, for any process. libmount would add a millisecond to each start, since
// it cannot be linked statically.
namespace runwax::sys {

struct MountEntry {
  uint64_t id = 0;
  uint64_t parent = 0;
  dev_t device = 0;
  std::string root;  // of the part of its filesystem that it shows
  std::string point;
  std::string type;
  std::string flags;  // the mount's own, such as "rw,nosuid"
  bool read_only_superblock = false;
  std::vector<std::string> layers;  // of an overlay
};

// `path` leads to a mountinfo file. Fails on a line that it cannot parse.
std::vector<MountEntry> read_mount_table(const std::string& path);

}  // namespace runwax::sys
