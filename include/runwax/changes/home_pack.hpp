#pragma once

#include "runwax/changes/secrets.hpp"
#include "runwax/receipt/events.hpp"
#include "runwax/views/copy.hpp"

// Parts of a run's $HOME as one file: what a template's `keep` names, or one of its `caches`. The
// differ packs them, and `create` unpacks them for a later run.
namespace runwax::changes {

struct PackBounds {
  std::vector<std::string> paths;  // from $HOME on
  uint64_t room = 0;               // the smallest files come first
  bool whole_or_nothing = false;
  std::optional<digest::Digest> unless;  // the stamp at which there is nothing to do
};

struct Packed {
  digest::Digest stamp;  // of the names, sizes, modes and times
  json::IfSet<receipt::Kept> written;
};

// Overwrites each secret's value with as many asterisks, so that a database still opens.
Packed pack_home(int home, const PackBounds& bounds, Secrets secrets, int file);

// Puts those of the paths that the file has in the place of what `home` has there, all or none.
// Their parents exist. Gives the stamp. Fails if the files hold more than the options' `max_size`.
digest::Digest unpack_home(int file, std::span<const std::string> paths, int home,
                           views::CopyOptions options);

}  // namespace runwax::changes
