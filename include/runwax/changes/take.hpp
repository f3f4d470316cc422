#pragma once

#include <cstdint>

#include "runwax/changes/secrets.hpp"
#include "runwax/digest/digest.hpp"
#include "runwax/views/baseline.hpp"

// Makes a change set of a view. This runs in the differ.
namespace runwax::changes {

struct Taken {
  digest::Digest digest;  // of the patch
  uint64_t files = 0;
  // Changes that the patch lacks: paths that git refuses, and files past the bound.
  uint64_t omitted = 0;
  std::vector<std::string> secrets;  // in a changed file or its path, before or after
  std::vector<std::string> protect;  // additions to the protected paths
};

// Writes the patch from the baseline to the view, which no process may be writing any more. Nothing
// in the view is trusted. `max_bytes` bounds the new content, since a sparse file or a hard link
// costs the workload nothing.
Taken take_changes(const views::Baseline& baseline, int view, uint64_t max_bytes, int patch,
                   Secrets secrets = {});

}  // namespace runwax::changes
