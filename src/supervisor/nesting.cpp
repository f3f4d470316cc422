#include "runwax/supervisor/nesting.hpp"

#include "runwax/messages/hook.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"

namespace runwax::supervisor {

void add_spare_procfs(plan::AcceptedPlan& plan) {
  if (plan.allow.nested_sandbox) {
    plan.config.mounts.push_back({.destination = messages::kSpareProcfs,
                                  .type = "proc",
                                  .source = "proc",
                                  .options = spec::parse_mount_options(
                                      std::vector<std::string>{"nosuid", "nodev", "noexec"}),
                                  .key = "nested-sandbox"});
  }
}

void cover_spare_procfs(const plan::AcceptedPlan& plan, runtime::Additions& additions) {
  const auto cover = [](const launch::Descriptors& /*unused*/) {
    // Or a new one could only be read-only, and a sandbox could not write its id maps.
    sys::change_mount(sys::open_file(AT_FDCWD, messages::kSpareProcfs, O_PATH).get(),
                      {.clear = MOUNT_ATTR_RDONLY}, sys::Depth::kTop);
    const sys::Fd empty = sys::make_filesystem(
        "tmpfs", {}, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC);
    sys::make_superblock_read_only(empty.get());
    sys::attach_mount(
        empty.get(),
        sys::open_file(AT_FDCWD, sys::parent_path(messages::kSpareProcfs), O_PATH).get());
  };
  if (plan.allow.nested_sandbox) {
    additions.before_workload.add("nested-sandbox", launch::Call{cover});
  }
}

void move_below_limits(const plan::Plan& plan, const cgroup::Cgroup& cgroup, pid_t workload) {
  // Those files are then the host's root's, which such a workload never is.
  if (!plan.allow.nested_sandbox || sys::is_host_root()) {
    return;
  }
  try {
    cgroup.move_beneath(workload);
  } catch (const sys::Error& error) {
    throw Refusal(code::kControlMissing,
                  fmt::format("a nested sandbox could lift the limits: {}", error.what()),
                  "give the run a cgroup v2 of its own, or take nested-sandbox out of the "
                  "template's \"allow\"",
                  "a nested sandbox could lift the limits");
  }
}

json::Value given_up_for_nesting(const plan::Plan& plan) {
  if (!plan.allow.nested_sandbox) {
    return json::array();
  }
  return json::array({"landlock", "namespace_filter", "fixed_mounts", "noexec", "masked_paths",
                      "disk_of_own_mounts"});
}

}  // namespace runwax::supervisor
