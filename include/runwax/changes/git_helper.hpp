#pragma once

#include "runwax/cell/helper.hpp"
#include "runwax/changes/retained_view.hpp"
#include "runwax/receipt/events.hpp"

// The process that runs git on one view when its run has ended, from the supervisor's side. It is
// forked before the workload runs, and enters its cell when it is first asked.
namespace runwax::changes {

class GitHelper {
 public:
  // The caller has one thread. The view has mounts, and outlives this.
  GitHelper(const RetainedView& view, const git::Words& private_directories, uint64_t max_bytes,
            Secrets secrets);

  // Writes a `git::Listing`. Call this first. False if a repository is damaged.
  bool list(int listing);
  // Writes the bundle, if there are commits, and judges each of them.
  receipt::History bundle(int file);

 private:
  void serve(const git::Words& private_directories, uint64_t max_bytes) const;

  const RetainedView& view_;
  Secrets secrets_;
  cell::Helper process_;
};

}  // namespace runwax::changes
