#pragma once

#include "runwax/changes/differ.hpp"
#include "runwax/site/directories.hpp"

// A `retain` grant: `create` fills its view, and the supervisor stores what the differ makes of it.
namespace runwax::changes {

class RetainedView {
 public:
  // Fills the directory `view` as `views::copy_with_baseline` does, and keeps a copy of that
  // descriptor. `host_directory` is what the view stands for.
  RetainedView(const site::PrivateDirectory& data, int source, int view, const std::string& name,
               const views::CopyOptions& options, std::string host_directory);

  [[nodiscard]] const views::Baseline& baseline() const { return baseline_; }
  [[nodiscard]] int fd() const { return view_.get(); }
  // Durable on return.
  [[nodiscard]] Taken store_changes(const site::PrivateDirectory& data, const std::string& run_id,
                                    const std::string& alias, Differ& differ) const;

 private:
  views::Baseline baseline_;
  sys::Fd view_;
  std::string host_directory_;
};

}  // namespace runwax::changes
