#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runwax/site/directories.hpp"
#include "runwax/views/copy.hpp"

// Trees by their digest: library/HEX/tree in the data directory, with note.json beside it. For
// `runwax-plan`.
namespace runwax::views {

struct LibraryItem {
  static constexpr int kVersion = 1;
  static constexpr bool kVerbatim = true;  // the name is printable already

  digest::Digest digest;
  std::string name;  // of the directory that it was copied from
  uint64_t bytes = 0;
  uint64_t entries = 0;
  std::string added;  // RFC 3339
};

// Leaves out .git, which the digest does not cover. Replaces an item of the same digest, and so
// mends one that was damaged.
LibraryItem add_to_library(const site::PrivateDirectory& data, int tree, std::string name,
                           CopyOptions options);
std::vector<LibraryItem> list_library(const site::PrivateDirectory& data);
void remove_from_library(const site::PrivateDirectory& data, const digest::Digest& digest);

}  // namespace runwax::views
