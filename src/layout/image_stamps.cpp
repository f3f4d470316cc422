#include "runwax/layout/image_stamps.hpp"

#include <set>

#include "runwax/plan/rewritten.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::layout {

ImageStamps::ImageStamps(const plan::AcceptedPlan& plan, const Layout& layout) {
  if (!plan.images.measure) {
    return;
  }
  // A mount of our own, or the engine could not unmount its.
  image_ = sys::clone_mount(plan.rootfs.get(), sys::Depth::kTop);
  sys::change_mount(image_.get(), {.propagation = MS_PRIVATE}, sys::Depth::kTop);
  mount_targets_.assign(plan::kRewrittenFiles.begin(), plan::kRewrittenFiles.end());
  for (const Placement& placement : layout.placements()) {
    mount_targets_.push_back(placement.target);
  }
  for (const spec::Mount& mount : plan.config.mounts) {
    mount_targets_.push_back(mount.destination);
  }
  stamps_ = take();
}

// Mount points are made later, by the guard and by engines. So directories do not count, as in the
// image's digest, and neither does an empty file to which a mount's target leads.
digest::Digest ImageStamps::take() const {
  const sys::Root root(sys::duplicate(image_.get()));
  std::set<uint64_t> mount_points;
  for (const std::string& target : mount_targets_) {
    if (const sys::Fd place = root.try_open(target, O_PATH)) {
      mount_points.insert(sys::stat_fd(place.get()).st_ino);
    }
  }
  digest::Hasher hasher;
  for (const views::Entry& entry : views::list_tree(image_.get(), {.label = "the image"})) {
    if (!entry.is_directory() && (entry.size > 0 || !mount_points.contains(entry.inode))) {
      // Unlike the time of modification, which `cp` carries over, no user can set this one.
      struct stat status{};
      sys::check(::fstatat(image_.get(), entry.path.c_str(), &status, AT_SYMLINK_NOFOLLOW),
                 "list the image's files");
      hasher.update(fmt::format("{} {}.{} {}{}", entry.inode, status.st_ctim.tv_sec,
                                status.st_ctim.tv_nsec, entry.path, '\0'));
    }
  }
  return hasher.finish();
}

bool ImageStamps::conclude_changed() {
  bool changed = false;
  try {
    changed = image_ && take() != stamps_;
  } catch (const std::exception&) {
    changed = true;  // it could be listed before
  }
  image_.reset();
  return changed;
}

}  // namespace runwax::layout
