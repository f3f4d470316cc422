#include "runwax/guard/proc_entry.hpp"

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/selinux.hpp"

namespace runwax::guard {
namespace {

// The kernel's own. It shows the addresses in `stat`, and any of `io`, only to one who may trace.
constexpr std::array kShownProcFiles{"cgroup", "comm", "io", "stat", "statm", "status"};
// Empty, as a kernel thread's are. The guard's arguments have paths of the host.
constexpr std::array kEmptyProcFiles{"cmdline", "environ", "maps", "smaps", "smaps_rollup"};
constexpr std::array kEmptyProcDirectories{"fd", "fdinfo", "task"};

void fill_proc_cover(int cover) {
  for (const char* name : kShownProcFiles) {
    sys::check(::mknodat(cover, name, S_IFREG, 0), "make {}", name);
  }
  // The umask may be the workload's by now.
  for (const char* name : kEmptyProcFiles) {
    sys::check(::mknodat(cover, name, S_IFREG, 0), "make {}", name);
    sys::check(::fchmodat(cover, name, 0444, 0), "set the mode of {}", name);
  }
  for (const char* name : kEmptyProcDirectories) {
    sys::check(::mkdirat(cover, name, 0), "make {}", name);
    sys::check(::fchmodat(cover, name, 0555, 0), "set the mode of {}", name);
  }
  sys::check(::symlinkat("..", cover, "task/1"), "make task/1");
}

void cover_own_entry(const std::string& mount_label) {
  const sys::Fd entry = sys::open_if_present(AT_FDCWD, "/proc/1", O_PATH);
  if (!entry) {
    return;  // the config masks all of /proc
  }
  const auto options = sys::with_label({{"mode", "755"}, {"size", "4096"}}, mount_label);
  const sys::Fd cover = sys::make_filesystem(
      "tmpfs", options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC);
  fill_proc_cover(cover.get());
  sys::attach_mount(cover.get(), entry.get());
  for (const char* name : kShownProcFiles) {
    if (const sys::Fd file = sys::open_if_present(entry.get(), name, O_PATH)) {
      sys::attach_mount(sys::clone_mount(file.get(), sys::Depth::kTop).get(),
                        sys::open_file(cover.get(), name, O_PATH).get());
    }
  }
}

}  // namespace

launch::Call cover_proc_entry(std::string mount_label) {
  return {[label = std::move(mount_label)](const launch::Descriptors& /*unused*/) {
    cover_own_entry(label);
  }};
}

}  // namespace runwax::guard
