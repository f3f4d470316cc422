#pragma once

#include <vector>

#include "runwax/changes/retained_view.hpp"
#include "runwax/layout/layout.hpp"
#include "runwax/receipt/envelope.hpp"
#include "runwax/receipt/events.hpp"

// Turns a plan's grants into views in `create`, and the retained ones into change sets in the
// supervisor.
namespace runwax::layout {

// The views of a run's grants, from `create` to the change sets.
class Grants {
 public:
  // Fills each view and places it. Refuses one that does not have its pinned digest.
  Grants(const plan::AcceptedPlan& plan, const site::PrivateDirectory& data, Layout& layout);

  // The start receipt's `grants`, and its `input:` subjects.
  [[nodiscard]] const std::vector<receipt::View>& description() const { return views_; }
  [[nodiscard]] const std::vector<receipt::Subject>& inputs() const { return inputs_; }
  // All that `store_changes` needs.
  [[nodiscard]] std::vector<int> descriptors() const;

  // In the supervisor, before it has threads.
  [[nodiscard]] changes::Differ start_differ(changes::Secrets secrets) const;

  // Once nothing runs in the container. After a failure, `stored` has those that were stored.
  void store_changes(const site::PrivateDirectory& data, const std::string& run_id,
                     changes::Differ& differ, std::vector<receipt::ChangeSummary>& stored) const;

 private:
  struct Retained {
    std::string alias;
    changes::RetainedView view;
  };

  views::Measurement place_copy(const plan::Grant& grant, const site::PrivateDirectory& data,
                                Layout& layout);

  uint64_t disk_limit_;
  std::vector<receipt::View> views_;
  std::vector<receipt::Subject> inputs_;
  std::vector<Retained> retained_;
};

}  // namespace runwax::layout
