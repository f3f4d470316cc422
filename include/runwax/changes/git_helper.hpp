#pragma once

#include <list>

#include "runwax/cell/helper.hpp"
#include "runwax/changes/retained_view.hpp"
#include "runwax/receipt/events.hpp"

// The processes that run git on one view, from the supervisor's side. They are forked before the
// workload runs, and each enters its cell when it is first asked. The last serves the saves and the
// first the end, so that a save which hangs costs the end nothing. Each is the other's spare.
namespace runwax::changes {

class GitHelper {
 public:
  // The caller has one thread. The view outlives this.
  GitHelper(const RetainedView& view, const git::Words& private_directories, uint64_t max_bytes,
            Secrets secrets);

  // Writes a `git::Listing`. Gives git's words if a repository is damaged.
  std::optional<std::string> list(int listing);
  // After `list`: writes the bundle, if there are commits, and judges each of them.
  receipt::History bundle(int file);

  struct LiveBundle {
    sys::Fd file;
    receipt::History history;
    json::IfSet<digest::Digest> work;  // of the refs that it was made from
    json::IfSet<std::string> failure;
  };

  // For a save, which waits only a moment for git. What is late serves a later save.
  std::optional<std::string> list_live(int listing);
  // The newest that is finished. One is begun with each listing, if a ref has moved.
  const LiveBundle& live_bundle();
  [[nodiscard]] bool is_behind() const { return owed_ != Owed::kNothing; }
  [[nodiscard]] bool has_ended() const { return processes_.empty(); }

 private:
  enum class Owed : uint8_t { kNothing, kBundle, kListingAndBundle };
  struct Answer;

  void serve(const RetainedView::Mounts& mounts, const git::Words& private_directories,
             uint64_t max_bytes) const;
  Answer ask(bool bundles, int file, std::chrono::seconds timeout);
  Answer receive_owed();
  void catch_up(std::chrono::milliseconds patience);
  [[nodiscard]] receipt::History checked(receipt::History history, int bundle) const;

  const RetainedView& view_;
  Secrets secrets_;
  std::list<cell::Helper> processes_;
  Owed owed_ = Owed::kNothing;  // by the last process
  sys::Fd unfinished_;          // the bundle that is owed
  LiveBundle finished_;
};

}  // namespace runwax::changes
