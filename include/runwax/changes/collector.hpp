#pragma once

#include "runwax/changes/differ.hpp"
#include "runwax/changes/git_helper.hpp"
#include "runwax/changes/run_files.hpp"

// Has the helpers make a change set of each retained view, and stores it. For the supervisor, one
// thread at a time.
namespace runwax::changes {

class Collector {
 public:
  using Tell = std::function<void(const std::string& note)>;

  // Forks the helpers, so the caller has one thread. Borrows the directories and the views.
  Collector(const site::Directories& directories, const std::string& run_id,
            std::span<const RetainedView> views, uint64_t max_bytes, Secrets secrets);

  [[nodiscard]] bool has_views() const { return !views_.empty(); }
  void await_ready() { differ_.await_ready(); }
  // While the workload runs: the smallest changes, and the commits. False if that is worth another
  // try.
  bool save();
  // Once nothing runs in the container. Durable on return. Where that fails, it says why and gives
  // what was saved last. git's failure costs only the commits.
  bool store(std::vector<receipt::ChangeSummary>& stored, const Tell& tell);
  // Once a receipt names these.
  void keep_only(const std::vector<receipt::ChangeSummary>& stored) { files_.keep_only(stored); }
  void dismiss();

 private:
  receipt::ChangeSummary take(const RetainedView& view, Moment moment, const SetFiles& files,
                              const Tell& tell);

  std::span<const RetainedView> views_;
  Secrets secrets_;
  RunFiles files_;
  Differ differ_;
  std::map<std::pair<std::string, Moment>, GitHelper> git_helpers_;  // by alias
};

}  // namespace runwax::changes
