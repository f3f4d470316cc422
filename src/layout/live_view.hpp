#pragma once

#include <string>

#include "runwax/layout/layout.hpp"

// The mounts of a `read` or `direct` grant, which show the host's own files. For `create`.
namespace runwax::layout {

class LiveView {
 public:
  LiveView(const plan::AcceptedPlan& plan, const plan::Grant& grant, Layout& layout);

  // `place` is the grant's source, or lies beneath it.
  void place(const std::string& target, int place, bool writable);

 private:
  void map_ids(int mount, int place) const;

  const plan::Grant& grant_;
  Layout& layout_;
  spec::IdMapDepth depth_ = spec::IdMapDepth::kNone;
  sys::Fd ids_;  // a user namespace with the id map of the engine's mount
};

}  // namespace runwax::layout
