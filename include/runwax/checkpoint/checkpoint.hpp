#pragma once

#include <string>
#include <vector>

#include "runwax/runtime/creation.hpp"
#include "runwax/sys/text.hpp"

// Saves a plain container's processes to files, and brings them back. CRIU does the work, and is
// told here what belongs to the host. For `runwax-plan`.
namespace runwax::checkpoint {

struct Options {
  std::string program;             // empty: `criu` on PATH
  std::string images;              // absolute
  std::string work;                // absolute; for CRIU's log and statistics
  std::string parent;              // of a checkpoint; relative to `images`, or empty
  std::string lsm_profile;         // of a restore, or empty
  std::string config_dir;          // runwax's own
  std::vector<std::string> flags;  // CRIU's own, for what the caller asked

  [[nodiscard]] bool frees_pages() const { return sys::contains(flags, "--auto-dedup"); }
};

enum class Kind {
  kFinal,         // the processes are ended
  kLeaveRunning,  // they go on
  kMemoryOnly,    // they go on, and a later checkpoint saves only the pages that have changed
};

// If it fails, the container goes on as it was, and so does an earlier checkpoint in `images`.
void save(const runtime::Container& container, const Options& options, Kind kind);

// The first process comes back running, as a child of the caller. A failure leaves nothing behind.
runtime::Created restore(runtime::CreateOptions create, json::Document document,
                         spec::Config config, const Options& options);

}  // namespace runwax::checkpoint
