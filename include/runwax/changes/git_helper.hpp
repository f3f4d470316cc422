#pragma once

#include "runwax/cell/helper.hpp"
#include "runwax/changes/retained_view.hpp"
#include "runwax/receipt/events.hpp"

// The process that runs git on one view, from the supervisor's side. It is
// forked before the workload runs, and enters its cell when it is first asked.
namespace runwax::changes {

// When a view is looked at. Each has helpers of its own, so that no save can cost the end anything.
enum class Moment : uint8_t { kEnd, kLive };

class GitHelper {
 public:
  // The caller has one thread. The view outlives this.
  GitHelper(const RetainedView& view, Moment moment, const git::Words& private_directories,
            uint64_t max_bytes, Secrets secrets);

  // Writes a `git::Listing`. Gives git's words if a repository is damaged.
  std::optional<std::string> list(int listing);
  // Writes the bundle, if there are commits, and judges each of them.
  receipt::History bundle(int file);
  // Whether it has missed a reply, and so answers no more.
  [[nodiscard]] bool is_lost() const { return is_lost_; }

 private:
  struct Answer;
  Answer ask(bool bundles, int file, std::chrono::seconds timeout);
  void serve(const git::Words& private_directories, uint64_t max_bytes) const;

  const RetainedView& view_;
  Moment moment_;
  const RetainedView::Mounts& mounts_;
  Secrets secrets_;
  bool is_lost_ = false;
  cell::Helper process_;
};

}  // namespace runwax::changes
