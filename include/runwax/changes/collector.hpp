#pragma once

#include "runwax/changes/differ.hpp"
#include "runwax/changes/git_helper.hpp"
#include "runwax/site/directories.hpp"

// Has the helpers make a change set of each retained view, and stores it. For the supervisor.
namespace runwax::changes {

class Collector {
 public:
  using Tell = std::function<void(const std::string& note)>;

  // Forks the helpers, so the caller has one thread. Borrows all that it is given.
  Collector(const site::Directories& directories, std::span<const RetainedView> views,
            uint64_t max_bytes, Secrets secrets);

  void await_ready() { differ_.await_ready(); }
  // Once nothing runs in the container. Durable on return. After a failure, `stored` has those that
  // were stored. git's failure costs only the commits, and is told.
  void store(const std::string& run_id, std::vector<receipt::ChangeSummary>& stored,
             const Tell& tell);
  void dismiss();

 private:
  receipt::ChangeSummary store_view(const RetainedView& view, const site::PrivateDirectory& run,
                                    const Tell& tell);
  Taken store_patch(const RetainedView& view, const site::PrivateDirectory& run, int listing);
  receipt::History store_bundle(const RetainedView& view, const site::PrivateDirectory& run);

  const site::PrivateDirectory& data_;
  std::span<const RetainedView> views_;
  Secrets secrets_;
  Differ differ_;
  std::map<std::string, GitHelper> git_helpers_;  // by alias
};

}  // namespace runwax::changes
