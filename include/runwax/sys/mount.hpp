#pragma once

#include <sys/mount.h>

#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "runwax/sys/fd.hpp"

// The mount calls that work on descriptors. For any process.
namespace runwax::sys {

enum class Depth { kTop, kRecursive };

struct MountChange {
  uint64_t set = 0;  // MOUNT_ATTR_*
  uint64_t clear = 0;
  uint64_t propagation = 0;  // MS_PRIVATE and the like
  int user_namespace = -1;   // with MOUNT_ATTR_IDMAP
};

// An empty value makes the key a flag.
using FilesystemOption = std::pair<std::string, std::string>;

// Each gives a detached mount.
Fd clone_mount(int source, Depth depth);
Fd make_filesystem(const std::string& type, std::span<const FilesystemOption> options,
                   unsigned attributes);

// False on failure, with errno set.
bool try_change_mount(int mount, const MountChange& change, Depth depth);
void change_mount(int mount, const MountChange& change, Depth depth);
// Fails with EBUSY while a file is open for writing.
void make_superblock_read_only(int mount);
void attach_mount(int mount, int target);

// MOUNT_ATTR_* for the MS_* flags that are on or off; the atime modes are left out.
uint64_t mount_attributes(unsigned long flags);
// As /proc/PID/mountinfo numbers it.
uint64_t mount_id(int fd);
// The same file, reached through the same mount.
bool same_mount_point(int one, int other);

}  // namespace runwax::sys
