#pragma once

#include "copy_room.hpp"
#include "earlier_run.hpp"
#include "runwax/layout/grants.hpp"
#include "runwax/layout/home.hpp"
#include "runwax/layout/image_stamps.hpp"

// A run's mounts with all that is copied into them, and its image measured. For `create`, which
// adds its own files and then finishes the layout.
namespace runwax::planned {

struct FilledLayout {
  // Refuses the run if a copy or the image is not as the plan demands, or does not fit.
  FilledLayout(const site::Site& site, const plan::AcceptedPlan& plan, runtime::Creation& creation,
               const std::string& run_id);

  CopyRoom room;
  layout::Layout layout;
  Inheritance inherited;
  layout::Grants grants;
  changes::LastingHome home;
  layout::ImageStamps image_stamps;
  std::optional<digest::Digest> image;  // if the plan has it measured
};

}  // namespace runwax::planned
