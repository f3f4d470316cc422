#include "runwax/layout/layout.hpp"

#include <sched.h>

#include <algorithm>
#include <future>
#include <set>

#include "account.hpp"
#include "borrowed_programs.hpp"
#include "fips.hpp"
#include "layer.hpp"
#include "real_path.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/runtime/id_maps.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::layout {
namespace {

using Kind = Placement::Kind;
using plan::PrivateMount;

// Of the kernel's filesystems, only these have files that a workload has a use for writing.
constexpr std::array<std::string_view, 3> kWritableKernelMounts{"/proc", "/dev/pts", "/dev/mqueue"};

spec::IdMappings container_ids(const spec::Config& config) {
  const spec::Namespace* user = config.find_namespace(CLONE_NEWUSER);
  if (user == nullptr) {
    return {};
  }
  if (user->path.empty()) {
    return config.id_mappings;
  }
  const sys::Fd joined = sys::open_file(AT_FDCWD, user->path, O_RDONLY | O_NONBLOCK);
  const sys::Fd own = sys::open_file(AT_FDCWD, "/proc/self/ns/user", O_RDONLY);
  return sys::same_file(sys::stat_fd(joined.get()), sys::stat_fd(own.get()))
             ? spec::IdMappings{}
             : runtime::read_id_maps_of(joined.get());
}

std::vector<uint64_t> tmpfs_sizes(const plan::AcceptedPlan& plan) {
  std::vector<uint64_t> sizes;
  for (const PrivateMount& directory : plan.substitutes.directories) {
    if (directory.size) {
      sizes.push_back(*directory.size);
    }
  }
  return sizes;
}

// A link such as /run/shm leads there, to files that no digest of the image covers.
bool lies_in_dev_or_proc(const sys::Root& image, int directory) {
  const std::string path = path_in(image, directory);
  return sys::path_within(path, "/dev") || sys::path_within(path, "/proc");
}

std::string own_file_content(std::string_view target, const plan::AcceptedPlan& plan) {
  if (target == "/etc/hosts") {
    const std::string hostname = sys::printable(plan.substitutes.listed_hostname);
    // On a line of its own, or `hostname -f` would say localhost.
    return "127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n" +
           (hostname.empty() ? "" : fmt::format("127.0.0.1 {}\n", hostname));
  }
  if (target == "/etc/hostname") {
    return sys::printable(plan.config.hostname) + "\n";
  }
  if (target == "/etc/resolv.conf") {
    return "nameserver 127.0.0.1\n";
  }
  return target == "/etc/localtime" ? plan.substitutes.zone : "";
}

uint64_t attributes_of(const Placement& placement) {
  return MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | (placement.writable ? 0 : MOUNT_ATTR_RDONLY) |
         (placement.executable ? 0 : MOUNT_ATTR_NOEXEC);
}

// For a message. Empty if the placement needs no layer.
std::optional<std::string> purpose_of_layer(const Placement& placement, const std::string& label) {
  if (placement.kind == Kind::kImage && placement.writable) {
    return "rootfs: scratch";
  }
  if (placement.kind == Kind::kBorrowed) {
    return "borrow " + sys::printable(placement.target);
  }
  if (placement.is_shared && !label.empty()) {
    return "linux.mountLabel: " + sys::printable(placement.target);
  }
  return std::nullopt;
}

// A bind of a host's device is the host's inode, whose mode its owner could change. So everything
// becomes read-only, and then the few mounts that are meant for writing are opened again.
void keep_writable_only(const std::vector<int>& mounts, const std::vector<std::string>& paths) {
  const auto open = [](const std::string& path) { return sys::open_file(AT_FDCWD, path, O_PATH); };
  sys::change_mount(open("/").get(), {.set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID},
                    sys::Depth::kRecursive);
  for (const int mount : mounts) {
    sys::change_mount(mount, {.clear = MOUNT_ATTR_RDONLY}, sys::Depth::kTop);
  }
  for (const std::string& path : paths) {
    sys::change_mount(open(path).get(), {.clear = MOUNT_ATTR_RDONLY}, sys::Depth::kTop);
  }
}

}  // namespace

void set_owner_and_mode(int directory, views::Owner owner, mode_t mode) {
  sys::check(::fchown(directory, owner.uid, owner.gid), "set the owner of a private directory");
  sys::check(::fchmod(directory, mode), "set the mode of a private directory");
}

Layout::Layout(const plan::AcceptedPlan& plan, const site::PrivateDirectory& data,
               const std::string& run_id, views::Admit admit)
    : plan_(plan),
      ids_(container_ids(plan.config)),
      user_(owner_of(plan.process().user.uid, plan.process().user.gid)),
      admit_(std::move(admit)),
      disk_(plan, data, run_id, tmpfs_sizes(plan), plan.config.mount_label),
      notes_(plan.substitutes.notes) {
  place({.target = "/",
         .kind = Kind::kImage,
         .writable = plan.rootfs_mode == policy::RootfsMode::kScratch,
         .executable = true,
         .mount = sys::with_context(
             "root.path", [&] { return sys::clone_mount(plan.rootfs.get(), sys::Depth::kTop); })});
  add_private_directories();
  add_usual_places();
  add_own_files();
  place_fips_policy(plan, *this);
  engines_names_ = place_account(plan, *this);
}

views::Owner Layout::owner_of(uid_t uid, gid_t gid) const {
  if (ids_.empty()) {
    return {uid, gid};
  }
  const auto outer_uid = spec::outer_id(ids_.uids, uid);
  const auto outer_gid = spec::outer_id(ids_.gids, gid);
  if (!outer_uid || !outer_gid) {
    throw Refusal(code::kConfigInvalid,
                  fmt::format("the user namespace does not map the user {}:{}", uid, gid),
                  "choose a user that it maps");
  }
  return {*outer_uid, *outer_gid};
}

bool Layout::maps_host_root() const {
  const auto starts_at_root = [](const spec::IdMapping& range) { return range.host_id == 0; };
  return sys::zero_is_host_root() &&
         (ids_.empty() || std::any_of(ids_.uids.begin(), ids_.uids.end(), starts_at_root));
}

void Layout::place(Placement placement) {
  placements_.push_back(std::move(placement));
}

const sys::Fd& Layout::add_helpers_mount(const DiskDirectory& directory) {
  for_helpers_.push_back({.filesystem = directory.filesystem, .path = directory.name});
  return for_helpers_.back().mount;
}

sys::Fd Layout::open_home() const {
  const auto home = std::ranges::find(placements_, plan_.home.path, &Placement::target);
  return sys::open_directory(home->filesystem, home->path);
}

int Layout::add_sealed_filesystem() {
  return sealed_.emplace_back(make_tmpfs(std::nullopt, plan_.config.mount_label)).get();
}

void Layout::add_private_directory(const PrivateMount& wanted) {
  const DiskDirectory space =
      wanted.size ? disk_.make_sized_directory(*wanted.size) : disk_.make_shared_directory();
  const sys::Root image(sys::duplicate(plan_.rootfs.get()));
  const sys::Fd covered = image.open_if_present(wanted.destination, O_PATH | O_DIRECTORY);
  if (covered && wanted.copy_image &&
      !(plan_.images.measure && lies_in_dev_or_proc(image, covered.get()))) {
    views::copy_into(covered.get(), space.directory.get(), "",
                     {.label = fmt::format("the image's {}", sys::printable(wanted.destination)),
                      .owner = user_,
                      .disk_limit = plan_.limits["disk"],
                      .hash = false,
                      .admit = admit_});
  }
  const bool is_tmpfs = wanted.kind == PrivateMount::Kind::kTmpfs;
  const mode_t usual_mode =
      covered ? sys::stat_fd(covered.get()).st_mode & ALLPERMS : (is_tmpfs ? 01777 : 0755);
  const spec::User& user = plan_.process().user;
  set_owner_and_mode(space.directory.get(),
                     owner_of(wanted.uid.value_or(user.uid), wanted.gid.value_or(user.gid)),
                     wanted.mode.value_or(usual_mode | S_IRWXU));
  place({.target = wanted.destination,
         .writable = !wanted.read_only,
         .executable = wanted.exec,
         .filesystem = space.filesystem,
         .path = space.name});
}

void Layout::add_private_directories() {
  std::vector<PrivateMount> wanted = plan_.substitutes.directories;
  const auto add_unless_named = [&](PrivateMount directory) {
    if (std::none_of(wanted.begin(), wanted.end(), [&](const PrivateMount& named) {
          return named.destination == directory.destination;
        })) {
      wanted.push_back(std::move(directory));
    }
  };
  add_unless_named({.destination = "/tmp", .mode = 01777});
  add_unless_named({.destination = plan_.home.path,
                    .kind = PrivateMount::Kind::kVolume,
                    .copy_image = plan_.home.copy_image});
  if (plan_.substitutes.shm) {
    add_unless_named({.destination = "/dev/shm", .exec = false, .mode = 01777});
  }
  for (const PrivateMount& directory : wanted) {
    add_private_directory(directory);
  }
}

void Layout::add_own_file(const std::string& target, std::string_view content, mode_t mode) {
  if (own_files_ < 0) {
    own_files_ = add_sealed_filesystem();
  }
  const std::string name = std::to_string(placements_.size());
  sys::create_file(own_files_, name, content, 0);
  sys::check(::fchownat(own_files_, name.c_str(), user_.uid, user_.gid, 0), "give away {}", target);
  sys::check(::fchmodat(own_files_, name.c_str(), mode, 0), "set the mode of {}", target);
  place({.target = target, .kind = Kind::kOwnFile, .filesystem = own_files_, .path = name});
}

// No file can be renamed over a mount, as a package manager would in a scratch root.
void Layout::replace_image_file(const std::string& path, std::string content) {
  const Placement& image = placements_.front();
  const sys::Fd file = sys::Root(sys::duplicate(image.mount.get())).open(path, O_PATH);
  if (image.writable &&
      ::faccessat(AT_FDCWD, sys::fd_path(file.get()).c_str(), W_OK, AT_EACCESS) == 0) {
    image_files_.emplace_back(path, std::move(content));
  } else {
    add_own_file(path, content);
  }
}

// Only once the root has its private layer.
void Layout::write_image_files() const {
  for (const auto& file : image_files_) {
    sys::with_context("rootfs: scratch: " + sys::printable(file.first), [&] {
      const sys::Root root(sys::duplicate(placements_.front().mount.get()));
      sys::write_all(root.open(file.first, O_WRONLY | O_TRUNC | O_NONBLOCK).get(), file.second);
    });
  }
}

// On the disk, since nothing can be added to a sealed filesystem.
void Layout::add_open_hosts_file(std::string_view content) {
  const DiskDirectory space = disk_.make_shared_directory();
  hosts_file_ = sys::open_file(space.directory.get(), "hosts", O_WRONLY | O_CREAT | O_EXCL, 0);
  sys::with_context("/etc/hosts", [&] { sys::write_all(hosts_file_.get(), content); });
  set_owner_and_mode(hosts_file_.get(), user_, 0644);
  place({.target = "/etc/hosts",
         .kind = Kind::kOwnFile,
         .filesystem = space.filesystem,
         .path = space.name + "/hosts"});
}

void Layout::add_own_files() {
  for (const std::string& target : plan_.substitutes.files) {
    const std::string content = own_file_content(target, plan_);
    if (target == "/etc/hosts" && plan_.substitutes.engines_hosts) {
      add_open_hosts_file(content);
    } else {
      add_own_file(target, content);
    }
  }
  if (plan_.substitutes.secrets_directory) {
    const DiskDirectory space = make_disk_directory(add_sealed_filesystem(), "secrets");
    add_fips_marker(plan_, space.directory.get());
    place({.target = "/run/secrets",
           .kind = Kind::kOwnFile,
           .filesystem = space.filesystem,
           .path = space.name});
  }
}

// Left to the guard, the directories above a mount point in $HOME would be root's.
void Layout::make_mount_points() const {
  for (auto placement = placements_.begin(); placement != placements_.end(); ++placement) {
    const auto holder = std::find_if(
        std::make_reverse_iterator(placement), placements_.rend(),
        [&](const Placement& above) { return sys::path_within(placement->target, above.target); });
    if (holder == placements_.rend() || holder->kind != Kind::kPrivate || holder->mount) {
      continue;
    }
    const sys::Root place(sys::open_directory(holder->filesystem, holder->path));
    std::string path;
    for (const std::string_view part :
         sys::split(std::string_view(placement->target).substr(holder->target.size()), '/')) {
      if (!path.empty() && !place.open_if_present(path, O_PATH)) {
        sys::check(
            ::fchownat(place.ensure_directory(path).get(), "", user_.uid, user_.gid, AT_EMPTY_PATH),
            "make the directories above {}", placement->target);
      }
      path.append("/").append(part);
    }
  }
}

// Before Linux 6.15 only an attached mount can be cloned, or be a layer. This runs on a thread with
// a mount namespace of its own, which ends with it.
void Layout::cut_mounts() {
  sys::check(::unshare(CLONE_NEWNS), "make a mount namespace");
  sys::check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "stop propagation");
  const sys::Fd place = sys::open_file(AT_FDCWD, "/", O_PATH);
  std::set<int> attached;
  const auto attach = [&](int filesystem) {
    if (attached.insert(filesystem).second) {
      sys::attach_mount(filesystem, place.get());
    }
  };
  const std::string& label = plan_.config.mount_label;
  BorrowedPrograms programs(plan_);
  const auto cut = [&](Placement& placement) {
    if (placement.is_usual && placement.mount) {
      const DiskDirectory space = disk_.make_shared_directory();
      attach(space.filesystem);
      try_add_usual_layer(placement, space.directory.get());
    } else if (const auto purpose = purpose_of_layer(placement, label)) {
      const DiskDirectory space = disk_.make_shared_directory();
      attach(space.filesystem);
      const auto owner = placement.kind == Kind::kBorrowed ? std::optional(user_) : std::nullopt;
      const sys::Fd lower = std::move(placement.mount);
      sys::with_context(*purpose, [&] {
        placement.mount = make_private_layer(space.directory.get(), lower.get(), label, owner,
                                             placement.covered, placement.mended);
        if (auto note = programs.copy_up(placement, lower.get())) {
          notes_.push_back(std::move(*note));
        }
      });
    } else if (!placement.mount) {
      attach(placement.filesystem);
      placement.mount = sys::clone_mount(
          sys::open_file(placement.filesystem, placement.path, O_PATH).get(), sys::Depth::kTop);
    }
  };
  std::ranges::for_each(placements_, cut);
  std::ranges::for_each(for_helpers_, cut);
}

void Layout::finish() {
  fix_ways_through_usual_places();
  // A path sorts after every directory above it. Links of the image may lead into a usual place
  // from anywhere, as /etc/resolv.conf does into /run, so those places come first.
  std::ranges::stable_sort(placements_, {}, [](const Placement& one) {
    return std::pair<bool, std::string_view>(one.kind != Kind::kImage && !one.is_usual, one.target);
  });
  make_mount_points();
  disk_.label_files();
  for (const sys::Fd& filesystem : sealed_) {
    sys::make_superblock_read_only(filesystem.get());
  }
  // At once, or what is mounted in a clone would appear on the host.
  for (const Placement& placement : placements_) {
    if (placement.mount) {
      sys::change_mount(placement.mount.get(), {.propagation = MS_PRIVATE}, sys::Depth::kRecursive);
    }
  }
  std::async(std::launch::async, [this] { cut_mounts(); }).get();
  std::erase_if(placements_, [](const Placement& one) { return one.is_usual && !one.mount; });
  write_image_files();
  for (const Placement& placement : placements_) {
    // The guard still has mount points to make in these two.
    const bool is_filled = placement.kind == Kind::kImage || placement.kind == Kind::kPrivate;
    const uint64_t later = is_filled ? MOUNT_ATTR_RDONLY : 0;
    sys::change_mount(placement.mount.get(), {.set = attributes_of(placement) & ~later},
                      sys::Depth::kRecursive);
  }
}

void Layout::add_steps(runtime::Additions& additions) const {
  std::vector<int> writable_mounts;
  for (const Placement& placement : placements_) {
    const int mount = placement.mount.get();
    additions.descriptors.push_back(mount);
    if (placement.kind == Kind::kImage) {
      const struct stat rootfs = sys::stat_fd(plan_.rootfs.get());
      additions.root_mount = mount;
      additions.rootfs_identity = {rootfs.st_dev, rootfs.st_ino};
    } else {
      // The image's link leads to another zone's file, which TZ may name.
      const bool covers_link =
          placement.target == "/etc/localtime" && placement.kind == Kind::kOwnFile;
      additions.mounts.add("mount " + placement.target,
                           launch::AttachMount{placement.target, mount, covers_link});
    }
    if (placement.writable) {
      writable_mounts.push_back(mount);
    }
  }
  std::vector<std::string> writable_paths;
  for (const spec::Mount& mount : plan_.config.mounts) {
    // The host's root could change the modes of procfs's files for the whole host. A nested
    // sandbox must write its id maps, and the hook refuses that to the host's root.
    if (sys::contains(kWritableKernelMounts, mount.destination) && !mount.is_read_only() &&
        !sys::contains(plan_.config.read_only_paths, mount.destination) &&
        (mount.destination != "/proc" || !maps_host_root() || plan_.allow.nested_sandbox)) {
      writable_paths.push_back(mount.destination);
    }
  }
  additions.before_workload.add("make the mounts read-only",
                                launch::Call{[=](const launch::Descriptors& /*unused*/) {
                                  keep_writable_only(writable_mounts, writable_paths);
                                }});
}

}  // namespace runwax::layout
