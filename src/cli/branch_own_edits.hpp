#pragma once

#include <set>

#include "runwax/git/branch.hpp"
#include "taken_work.hpp"

// Keeps what the user had not committed from slipping into a branch, as it does when the workload
// runs `git add -A`. No patch shows those files, since the run did not change them. For `branch`.
namespace runwax::cli {

class OwnEdits {
 public:
  void declare(Arguments& arguments);

  // `order` must have the files of the patch, and no others yet. It then refers to this object.
  void watch(const site::PrivateDirectory& data, const changes::ChangeSet& set,
             git::BranchOrder& order);

  void add_to(json::Value& report, const git::Branched& branched) const;
  // Empty if there is none.
  [[nodiscard]] std::string fault(const git::Branched& branched) const;
  void tell(const git::Branched& branched) const;

 private:
  [[nodiscard]] std::string_view hold() const { return is_known_ ? "hold" : "may hold"; }
  [[nodiscard]] bool was_uncommitted(std::string_view path) const;
  [[nodiscard]] git::Words select(const git::Branched& branched, bool in_patch) const;

  bool is_allowed_ = false;
  bool is_known_ = true;                            // otherwise any file may be the user's
  std::set<std::string, std::less<>> uncommitted_;  // from the top, like the next
  std::set<std::string> in_patch_;
};

}  // namespace runwax::cli
