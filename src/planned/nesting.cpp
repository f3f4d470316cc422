#include "nesting.hpp"

#include "runwax/messages/hook.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/selinux.hpp"

namespace runwax::planned {

void add_spare_procfs(const plan::Plan& plan, spec::Config& config) {
  if (plan.allow.nested_sandbox) {
    config.mounts.push_back({.destination = messages::kSpareProcfs,
                             .type = "proc",
                             .source = "proc",
                             .options = spec::parse_mount_options(
                                 std::vector<std::string>{"nosuid", "nodev", "noexec"}),
                             .key = "nested-sandbox"});
  }
}

void cover_spare_procfs(const plan::AcceptedPlan& plan, runtime::Additions& additions) {
  const auto cover = [options = sys::with_label({}, plan.config.mount_label)](
                         const launch::Descriptors& /*unused*/) {
    // Or a new one could only be read-only, and a sandbox could not write its id maps.
    sys::change_mount(sys::open_file(AT_FDCWD, messages::kSpareProcfs, O_PATH).get(),
                      {.clear = MOUNT_ATTR_RDONLY}, sys::Depth::kTop);
    const sys::Fd empty = sys::make_filesystem(
        "tmpfs", options,
        MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC);
    sys::make_superblock_read_only(empty.get());
    sys::attach_mount(
        empty.get(),
        sys::open_file(AT_FDCWD, sys::parent_path(messages::kSpareProcfs), O_PATH).get());
  };
  if (plan.allow.nested_sandbox) {
    additions.before_workload.add("nested-sandbox", launch::Call{cover});
  }
}

std::vector<std::string> given_up_for_nesting(const plan::Plan& plan) {
  if (!plan.allow.nested_sandbox) {
    return {};
  }
  return {"landlock", "namespace_filter", "fixed_mounts",
          "noexec",   "masked_paths",     "disk_of_own_mounts"};
}

}  // namespace runwax::planned
