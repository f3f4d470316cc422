#pragma once

#include <vector>

#include "runwax/changes/collector.hpp"
#include "runwax/git/source.hpp"
#include "runwax/layout/layout.hpp"
#include "runwax/receipt/envelope.hpp"
#include "runwax/receipt/events.hpp"

// Turns a plan's grants into views in `create`, and the retained ones into change sets in the
// supervisor.
namespace runwax::layout {

// Ends the name of the scratch directory that has what a run's repositories share with others.
inline constexpr const char* kGitScratchEnding = "-git";

// The views of a run's grants, from `create` to the change sets.
class Grants {
 public:
  // Fills each view and places it. Refuses one that does not have its pinned digest.
  Grants(const plan::AcceptedPlan& plan, const site::Site& site, const std::string& run_id,
         Layout& layout);

  // The start receipt's `grants`, and its `input:` subjects.
  [[nodiscard]] const std::vector<receipt::View>& description() const { return views_; }
  [[nodiscard]] const std::vector<receipt::Subject>& inputs() const { return inputs_; }
  // All that the collector needs.
  [[nodiscard]] std::vector<int> descriptors() const;

  // In the supervisor, before it has threads.
  [[nodiscard]] changes::Collector start_collector(changes::Secrets secrets) const;
  // Once the changes are stored.
  void clear() const;

 private:
  void place_copy(const plan::Grant& grant, Layout& layout, receipt::View& view);
  [[nodiscard]] git::SourceRules rules_for(const plan::Grant& grant, const Layout& layout) const;
  int make_git_directory(const std::string& alias);

  const site::Site& site_;
  std::string run_id_;
  uint64_t disk_limit_;
  std::optional<views::ScratchDirectory> for_git_;
  std::map<std::string, sys::Fd> git_directories_;  // in that, by alias
  std::vector<receipt::View> views_;
  std::vector<receipt::Subject> inputs_;
  std::vector<changes::RetainedView> retained_;
};

}  // namespace runwax::layout
