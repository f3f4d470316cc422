#pragma once

// Notices a change to a measured image after its digest was taken. The run sees the engine's
// rootfs, to which `docker cp` writes, and `podman cp` unless the container is running. `create`
// takes the stamps, and the supervisor compares them once the run has ended.

#include <string>
#include <vector>

#include "runwax/digest/digest.hpp"
#include "runwax/layout/layout.hpp"

// Notices whether a measured image changes during its run. `create` takes the stamps, and the
// supervisor compares them.
namespace runwax::layout {

class ImageStamps {
 public:
  // Before the image is measured. Does nothing for a plan that does not measure it.
  ImageStamps(const plan::AcceptedPlan& plan, const Layout& layout);

  // Whether a file or link was added, removed, replaced or written. Lets go of the image.
  [[nodiscard]] bool conclude_changed();
  [[nodiscard]] int descriptor() const { return image_.get(); }

 private:
  [[nodiscard]] digest::Digest take() const;

  sys::Fd image_;
  std::vector<std::string> mount_targets_;
  digest::Digest stamps_;
};

}  // namespace runwax::layout
