#pragma once

#include <optional>
#include <string>

#include "runwax/json/codec.hpp"

// What a copy began as, in git's terms. `create` finds it out, and it goes into the start receipt.
namespace runwax::git {

struct Base {
  std::optional<std::string> commit;  // nothing if there is none yet, or it cannot be told
  bool dirty = false;                 // whether the files are other than that commit's
  json::IfSet<std::string> prefix;    // of a subdirectory
  json::IfSet<uint64_t> filtered;     // how many files a filter of the host's transforms
  json::IfSet<std::string> error;     // why the view lacks a repository
};

}  // namespace runwax::git
