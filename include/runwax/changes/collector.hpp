#pragma once

#include "runwax/changes/differ.hpp"
#include "runwax/changes/git_helper.hpp"
#include "runwax/changes/home_keeper.hpp"
#include "runwax/changes/run_files.hpp"

// Has the helpers make a change set of each retained view, and stores it. For the supervisor, one
// thread at a time.
namespace runwax::changes {

class Collector {
 public:
  // Forks the helpers, so the caller has one thread. Borrows all that it is given.
  Collector(const site::Directories& directories, const std::string& run_id,
            std::span<const RetainedView> views, const LastingHome& home, uint64_t max_bytes,
            Secrets secrets);

  [[nodiscard]] bool has_work_to_save() const { return !views_.empty() || keeps_; }
  void await_ready() { differ_.await_ready(); }
  // While the workload runs: the smallest changes, and the commits. False if that is worth another
  // try. Tells when saves have stopped, and when they go on.
  bool save(const Tell& tell);

  // Lets a moment pass. It is called for as long as the data directory cannot take the work.
  using Wait = std::function<void(const std::string& obstacle)>;
  // Once nothing runs in the container. Durable on return. If the differ fails, it says why and
  // gives what was saved last. git's failure costs only the commits.
  bool store(std::vector<receipt::ChangeSummary>& stored, const Tell& tell, const Wait& wait);
  [[nodiscard]] HomeKeeper& home() { return home_; }
  // Once a receipt names these.
  void keep_only(const std::vector<receipt::ChangeSummary>& stored) { files_.keep_only(stored); }
  void dismiss();

 private:
  std::optional<std::string> try_save_view(const RetainedView& view, const Tell& tell);
  void save_view(const RetainedView& view, const Tell& tell);
  void note_trouble(const std::string& trouble, bool is_certain, const Tell& tell);
  std::optional<receipt::ChangeSummary> store_view(const RetainedView& view, const Tell& tell);
  receipt::ChangeSummary take_last(const RetainedView& view, const SetFiles& files,
                                   const Tell& tell);
  void await_room(const std::string& obstacle, const Wait& wait);
  [[nodiscard]] uint64_t least_room(const RetainedView& view) const;

  std::span<const RetainedView> views_;
  Secrets secrets_;
  RunFiles files_;
  Differ differ_;
  HomeKeeper home_;
  bool keeps_;
  std::map<std::string, GitHelper> git_helpers_;  // both by alias
  std::map<std::string, uint64_t> room_saved_;
  sys::Deadline failing_since_;
  int waits_between_tries_ = 0;
  uint64_t most_room_ = 0;  // since the wait began
  sys::Clock::time_point waits_for_all_until_;
  bool has_told_of_trouble_ = false;
  std::set<std::string> without_git_;  // the aliases of which that has been told
};

}  // namespace runwax::changes
