#include "live_view.hpp"

#include <sched.h>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/runtime/id_maps.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::layout {
namespace {

// A mount with no map of its own has the container's.
sys::Fd namespace_with_map(const spec::Mount& mount, const spec::Config& config) {
  const spec::Namespace* user = config.find_namespace(CLONE_NEWUSER);
  if (mount.id_mappings.empty() && user != nullptr && !user->path.empty()) {
    return sys::open_file(AT_FDCWD, user->path, O_RDONLY | O_NONBLOCK);
  }
  return runtime::make_user_namespace(mount.id_mappings.empty() ? config.id_mappings
                                                                : mount.id_mappings);
}

}  // namespace

LiveView::LiveView(const plan::AcceptedPlan& plan, const plan::Grant& grant, Layout& layout)
    : grant_(grant), layout_(layout) {
  if (const auto mapped = plan.id_mapped.find(grant.alias); mapped != plan.id_mapped.end()) {
    depth_ = mapped->second.options.id_map;
    ids_ = sys::with_context("the id map of grant " + sys::quoted(grant.alias),
                             [&] { return namespace_with_map(mapped->second, plan.config); });
  }
}

// As in a plain container, the mounts beneath the source get the map only with `ridmap`.
void LiveView::map_ids(int mount, int place) const {
  const bool recursive = depth_ == spec::IdMapDepth::kRecursive;
  if (!ids_ || (!recursive && sys::mount_id(place) != sys::mount_id(grant_.source.get()))) {
    return;
  }
  if (!sys::try_change_mount(mount, {.set = MOUNT_ATTR_IDMAP, .user_namespace = ids_.get()},
                             recursive ? sys::Depth::kRecursive : sys::Depth::kTop)) {
    const std::string fault = sys::describe_errno(errno);
    throw Refusal(code::kGrantSource,
                  fmt::format("the source of grant {} cannot have the id map of its mount: {}",
                              sys::quoted(grant_.alias), fault),
                  "that takes a rootful engine, and a filesystem that has id maps and none yet; or "
                  "ask for sealed or retain, which need none");
  }
}

void LiveView::place(const std::string& target, int place, bool writable) {
  sys::Fd mount = sys::with_context("grant " + sys::quoted(grant_.alias), [&] {
    return sys::clone_mount(place, sys::Depth::kRecursive);
  });
  map_ids(mount.get(), place);
  layout_.place({.target = target,
                 .kind = Placement::Kind::kLive,
                 .writable = writable,
                 .executable = grant_.exec,
                 .mount = std::move(mount)});
}

}  // namespace runwax::layout
