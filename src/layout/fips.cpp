#include "fips.hpp"

#include <linux/openat2.h>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/root.hpp"

namespace runwax::layout {

void place_fips_policy(const plan::AcceptedPlan& plan, Layout& layout) {
  if (plan.substitutes.fips.config) {
    layout.add_own_file(plan::kCryptoConfig, "FIPS\n");
  }
  if (!plan.substitutes.fips.back_ends) {
    return;
  }
  // A link or a mount could lead to files that the image's digest does not cover.
  const sys::Fd back_ends =
      sys::try_open_resolved(plan.rootfs.get(), plan::kFipsBackEnds, O_PATH | O_DIRECTORY,
                             RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
  if (!back_ends) {
    throw Refusal(code::kMountDenied,
                  fmt::format("the host is in FIPS mode, and the image's {} is no plain directory",
                              plan::kFipsBackEnds),
                  "install crypto-policies in the image anew");
  }
  layout.place({.target = plan::kCryptoBackEnds,
                .kind = Placement::Kind::kOwnFile,
                .mount = sys::clone_mount(back_ends.get(), sys::Depth::kTop)});
}

void add_fips_marker(const plan::AcceptedPlan& plan, int directory) {
  if (plan.substitutes.fips.marker && !sys::try_stat(directory, plan::kFipsMarker)) {
    sys::create_file(directory, plan::kFipsMarker, "", 0);
    sys::check(::fchmodat(directory, plan::kFipsMarker, 0644, 0), "set the mode of {}",
               plan::kFipsMarker);
  }
}

}  // namespace runwax::layout
