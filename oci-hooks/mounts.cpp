#include <sys/vfs.h>

#include <algorithm>
#include <map>

#include "controls.hpp"
#include "runwax/messages/hook.hpp"
#include "runwax/policy/limits.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/mount_table.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::hook {
namespace {

constexpr std::array<std::string_view, 6> kKernelTypes{"proc",    "sysfs",  "cgroup",
                                                       "cgroup2", "devpts", "mqueue"};
constexpr std::array<std::string_view, 3> kWritableKernelPlaces{"/proc", "/dev/pts", "/dev/mqueue"};

using Expected = messages::ExpectedMount;

struct Mount : sys::MountEntry {
  [[nodiscard]] bool has(std::string_view flag) const {
    return sys::contains(sys::split(flags, ','), flag);
  }
  // Whether it shows nothing that the other does not.
  [[nodiscard]] bool is_part_of(const Mount& other) const {
    return device == other.device && sys::path_within(root, other.root);
  }

  const Expected* expected = nullptr;
};

using Table = std::map<uint64_t, Mount>;

Table read_table(const HeldProcess& process) {
  const sys::Fd file = process.open("mountinfo", O_RDONLY);
  Table table;
  for (const sys::MountEntry& entry : sys::read_mount_table(sys::fd_path(file.get()))) {
    table[entry.id] = {entry};
  }
  return table;
}

bool expects(const Mount& mount, bool Expected::* property) {
  return mount.expected != nullptr && mount.expected->*property;
}

bool is_view(const Mount& mount) {
  return expects(mount, &Expected::copy) || expects(mount, &Expected::live);
}

class MountCheck {
 public:
  MountCheck(const HeldProcess& process, bool nested_sandbox)
      : process_(process), table_(read_table(process)), nested_sandbox_(nested_sandbox) {}

  // By what is at its target now, wherever the image's links have led.
  void find(const Expected& expected) {
    const std::string& target = expected.target;
    const sys::Fd place = process_.root().try_open(target, O_PATH);
    const auto found = place && messages::file_id(place.get()) == expected.identity
                           ? table_.find(sys::mount_id(place.get()))
                           : table_.end();
    if (found == table_.end()) {
      add_fault(expected.copy || expected.live, target,
                "is covered, or is not what was mounted there");
      return;
    }
    found->second.expected = &expected;
    if (struct statfs status{}; expected.writable && !expected.live) {
      sys::check(::fstatfs(place.get(), &status), "measure {}", target);
      // An overlay reports its upper layer, which is on the shared filesystem.
      if (found->second.type != "overlay") {
        sizes_[found->second.device] = status.f_blocks * static_cast<uint64_t>(status.f_bsize);
        disk_type_ = found->second.type == "tmpfs" ? disk_type_ : found->second.type;
      }
    }
  }

  void judge_all() {
    for (const auto& [id, mount] : table_) {
      const Mount* view = view_above(mount);
      if (mount.expected != nullptr && mount.expected->borrowed) {
        judge_flags(mount, mount, mount.expected->writable);
      } else if (view != nullptr && !expects(*view, &Expected::live)) {
        add_fault(true, view->point, "has another mount inside it");
      } else if (view != nullptr && !expects(mount, &Expected::live)) {
        judge_flags(mount, *view, /*may_write=*/false);
      } else if (mount.expected) {
        judge_flags(mount, mount, expects(mount, &Expected::writable));
      } else {
        judge_other(mount);
      }
    }
  }

  void record(std::optional<uint64_t> disk_limit, Controls& controls) const {
    controls.record("views", "detached mounts, attached with move_mount", view_fault_);
    controls.record("rootfs", "every mount accounted for, and read-only unless listed",
                    root_fault_);
    uint64_t total = 0;
    for (const auto& [device, size] : sizes_) {
      total += size == 0 ? disk_limit.value_or(0) + 1 : size;
    }
    if (disk_limit && total > *disk_limit) {
      controls.record("limit.disk", "measured by the supervisor, which may miss files",
                      "the writable filesystems are larger than the limit");
    } else if (disk_limit) {
      controls.record("limit.disk",
                      disk_type_.empty() ? "the size of a tmpfs"
                                         : "the size of a filesystem on disk: " + disk_type_,
                      "");
    }
  }

 private:
  void add_fault(bool of_view, const std::string& place, std::string_view fault) {
    std::string& first = of_view ? view_fault_ : root_fault_;
    if (first.empty()) {
      first = fmt::format("{} {}", sys::printable(place), fault);
    }
  }

  [[nodiscard]] const Mount* view_above(const Mount& mount) const {
    const Mount* lower = &mount;
    for (auto above = table_.find(lower->parent); above != table_.end() && &above->second != lower;
         above = table_.find(lower->parent)) {
      lower = &above->second;
      if (is_view(*lower)) {
        return lower;
      }
    }
    return nullptr;
  }

  void judge_flags(const Mount& mount, const Mount& model, bool may_write) {
    const bool is_sealed = expects(model, &Expected::copy) && !may_write;
    const bool holds = mount.has("nosuid") && mount.has("nodev") &&
                       (may_write || mount.has("ro")) &&
                       (expects(model, &Expected::executable) || mount.has("noexec")) &&
                       (!is_sealed || mount.read_only_superblock);
    if (!holds) {
      add_fault(is_view(model), mount.point, "lacks one of ro, nosuid, nodev and noexec");
    }
  }

  // A device, a mask, the guard's cover with its empty files, or one of the two small tmpfs mounts
  // that hold the kernel's.
  [[nodiscard]] bool shows_no_file(const Mount& mount) const {
    const sys::Fd place = process_.root().try_open(mount.point, O_PATH);
    if (!place) {
      return false;
    }
    const struct stat status = sys::stat_fd(place.get());
    if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
      return true;
    }
    if (struct statfs use{}; mount.type == "tmpfs" && mount.point == "/proc/1") {
      return ::fstatfs(place.get(), &use) == 0 && use.f_blocks > 0 && use.f_bfree == use.f_blocks;
    }
    return mount.type == "tmpfs" && mount.root == "/" && S_ISDIR(status.st_mode) &&
           (mount.point == "/dev" || mount.point == "/sys/fs/cgroup" ||
            sys::list_directory(sys::open_directory(place.get(), ".").get()).empty());
  }

  // The config's read-only paths bind parts of what is already there.
  [[nodiscard]] bool repeats_expected(const Mount& mount) const {
    return std::any_of(table_.begin(), table_.end(), [&](const auto& entry) {
      const Mount& model = entry.second;
      return model.expected && mount.is_part_of(model) &&
             (expects(model, &Expected::executable) || mount.has("noexec"));
    });
  }

  [[nodiscard]] bool is_covered_spare(const Mount& mount) const {
    return nested_sandbox_ && mount.type == "proc" && mount.point == messages::kSpareProcfs &&
           !process_.root().try_open(mount.point, O_PATH);
  }

  void judge_other(const Mount& mount) {
    const bool is_kernels =
        sys::contains(kKernelTypes, mount.type) &&
        (sys::path_within(mount.point, "/proc") || sys::path_within(mount.point, "/sys") ||
         sys::path_within(mount.point, "/dev"));
    if (!is_kernels && !repeats_expected(mount) && !shows_no_file(mount)) {
      add_fault(false, mount.point, "is a mount that the plan does not have");
    } else if (!mount.has("ro") && !is_covered_spare(mount) &&
               !(is_kernels && sys::contains(kWritableKernelPlaces, mount.point))) {
      add_fault(false, mount.point, "is writable");
    }
  }

  const HeldProcess& process_;
  Table table_;
  bool nested_sandbox_;
  std::map<dev_t, uint64_t> sizes_;
  std::string disk_type_;  // empty if all is in memory
  std::string root_fault_;
  std::string view_fault_;
};

}  // namespace

void check_mounts(const HeldProcess& process, const std::vector<Expected>& expected,
                  const messages::ExpectedBoundary& boundary, Controls& controls) {
  MountCheck check(process, boundary.nested_sandbox);
  for (const Expected& mount : expected) {
    check.find(mount);
  }
  check.judge_all();
  check.record(boundary.limits["disk"], controls);
}

}  // namespace runwax::hook
