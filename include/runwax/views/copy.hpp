#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runwax/digest/digest.hpp"
#include "runwax/policy/secret_files.hpp"
#include "runwax/views/tree.hpp"

// Copies and digests of files and trees, for `runwax-plan`. A source is a descriptor, which may be
// O_PATH. No symlink is followed, and no FIFO or device is opened. A source that is too large,
// unreadable or on a kernel filesystem gives a `Refusal`. Threads are joined before return.
namespace runwax::views {

struct Owner {
  uid_t uid = 0;
  gid_t gid = 0;
};

// Where an entry's content lies, if not in the source.
struct Stored {
  int file = -1;
  uint64_t offset = 0;
};

// Called before a copy is made in a tmpfs, with the memory that it will take. It may refuse.
using Admit = std::function<void(const std::string& label, uint64_t bytes)>;

struct CopyOptions {
  std::string label = "the source";  // for messages, as in "grant workspace"; no host path
  std::optional<Owner> owner;        // nothing: the caller
  uint64_t max_size = std::numeric_limits<uint64_t>::max();
  std::optional<uint64_t> disk_limit;  // of the destination, for messages
  std::vector<std::string> hide;       // gitignore patterns
  bool hash = true;                    // false: no digests, and hard links stay as they are
  std::vector<policy::SecretFile> secret_files;  // a tree's copy that would hold one is refused
  // An entry for which this gives a place is made as it is listed, and must have its digest.
  std::function<std::optional<Stored>(const Entry&)> stored;
  Admit admit;
};

struct Measurement {
  digest::Digest digest;
  std::optional<digest::Digest> git_digest;  // of the entries named .git, if there are any
  uint64_t bytes = 0;                        // of all files and link targets, .git included
  uint64_t entries = 0;
};

// Makes `name` in the destination a copy of the source, and gives its entries with the digests of
// the bytes that were written. With an empty name, the destination itself becomes the copy of a
// tree. Without a destination, it only hashes. Of a tree, only what is `listed` is copied.
Entries copy_listed(int source, Entries listed, int destination_directory, const std::string& name,
                    const CopyOptions& options);

// The same for all that is not hidden.
Measurement copy_into(int source, int destination_directory, const std::string& name,
                      const CopyOptions& options);

// Of what `copy_listed` gave for this source.
Measurement measure_copy(int source, const Entries& entries);

// A rootfs, less other mounts and what engines add to it. `mount_targets` are paths in the
// container at which an empty file is taken for a mount point.
digest::Digest measure_image(int rootfs, std::span<const std::string> mount_targets = {});

}  // namespace runwax::views
