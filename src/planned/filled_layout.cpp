#include "filled_layout.hpp"

#include <functional>

#include "runwax/refusal/codes.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::planned {
namespace {

std::optional<digest::Digest> measure_image(const plan::AcceptedPlan& plan,
                                            const layout::Layout& layout) {
  if (!plan.images.measure) {
    return std::nullopt;
  }
  std::vector<std::string> targets;
  for (const layout::Placement& placement : layout.placements()) {
    targets.push_back(placement.target);
  }
  const digest::Digest measured = views::measure_image(plan.rootfs.get(), targets);
  if (!plan.images.digests.empty() && !sys::contains(plan.images.digests, measured)) {
    throw Refusal(code::kImageMismatch, fmt::format("the image has the digest {}", measured.text()),
                  "use an image that the template's \"images\" lists, or add this one");
  }
  return measured;
}

}  // namespace

FilledLayout::FilledLayout(const site::Site& site, const plan::AcceptedPlan& plan,
                           runtime::Creation& creation, const std::string& run_id)
    : room(site.data, creation),
      layout(plan, site.data, run_id, std::bind_front(&CopyRoom::admit, &room)),
      inherited(inherit(site, plan, creation.entry().id())),
      grants(plan, site, run_id, inherited.run(), layout),
      home(layout::fill_home(plan, site.data, layout, inherited.project, inherited.run(),
                             inherited.notes)),
      image_stamps(plan, layout) {
  inherited.close_files();
  room.finish();
  image = measure_image(plan, layout);
}

}  // namespace runwax::planned
