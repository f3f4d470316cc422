#pragma once

#include <map>
#include <string>
#include <vector>

#include "runwax/sys/fd.hpp"

// A checkpoint's directory: how one checkpoint replaces another there, and the files that we keep
// beside CRIU's. For `runwax-plan`.
namespace runwax::checkpoint {

// What a checkpoint of ours says of itself. Empty for another runtime's.
struct Notes {
  std::string stamp;                              // tells it from any other
  std::map<std::string, std::string> restraints;  // see restraints.hpp
  // Every file of CRIU's, with the size that it must have at least.
  std::map<std::string, int64_t> files;
  // `--auto-dedup` has freed pages, which would now be restored as zeros.
  bool is_thinned = false;  // by a later checkpoint, which has them
  bool is_used_up = false;  // by a restore
};

Notes read_notes(const std::string& images);
// Sets that flag of the checkpoint and of its parents.
void mark_with_parents(const std::string& images, bool Notes::* flag);

// A checkpoint in the making. It lies in a subdirectory until it is whole and synced, so an earlier
// one outlasts any failure. The directory itself stays, since it may be a mount point, and may hold
// CRIU's log, a parent or the user's own files.
class Draft {
 public:
  // `parent` is relative to `images`, or empty.
  Draft(std::string images, std::string parent);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  [[nodiscard]] std::string path() const;  // for CRIU to write in
  [[nodiscard]] bool replaces_a_whole_checkpoint() const;
  // From here on it counts in place of the earlier one, even after a crash. `streams` are the
  // container's `Facts::streams`, or null for memory alone, which cannot be restored.
  void commit(Notes notes, const std::vector<std::string>* streams) const;
  // Moves its files to where other programs look for them.
  void publish() const;

 private:
  void link_parent(int draft) const;

  std::string images_;
  std::string parent_;
  sys::Fd directory_;                       // locked
  std::map<std::string, int64_t> earlier_;  // that checkpoint's files, and when each last changed
};

struct Saved {
  sys::Fd lock;  // no checkpoint replaces it while this is open
  std::vector<std::string> streams;
  Notes notes;
};

// Fails unless the checkpoint is finished, and it and its parents have all their files and memory.
Saved open_saved(const std::string& images);

}  // namespace runwax::checkpoint
