#include <linux/openat2.h>

#include <algorithm>

#include "layer.hpp"
#include "real_path.hpp"
#include "runwax/init/init.hpp"
#include "runwax/layout/layout.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/text.hpp"

// The places beside /tmp and $HOME that programs take to be writable.
namespace runwax::layout {
namespace {

struct UsualPlace {
  const char* path;
  bool is_made;  // if the image lacks it
  mode_t mode;   // in that case
};

// In most images the last two are links into the first.
constexpr std::array<UsualPlace, 4> kUsualPlaces{{{"/run", true, 0755},
                                                  {"/var/tmp", true, 01777},
                                                  {"/var/run", false, 0},
                                                  {"/var/lock", false, 0}}};

// Past that, a layer is quicker than a copy. Either may take only a small part of the disk.
constexpr uint64_t kMostBytesToCopy = uint64_t{256} << 10;
constexpr uint64_t kLeastShareOfDisk = 16;
constexpr uint64_t kBytesForEachCopiedEntry = 4096;

// Empty on failure, with errno set.
sys::Fd open_without_links(int image, const std::string& path) {
  return sys::try_open_resolved(image, path, O_PATH | O_DIRECTORY,
                                RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
}

// A tmpfs gives even one byte a whole page, which on arm64 may have 64 KiB.
uint64_t bytes_to_copy(const struct stat& file) {
  const auto size = static_cast<uint64_t>(file.st_size);
  const bool takes_pages = S_ISREG(file.st_mode) && size > 0;
  return size + (takes_pages ? static_cast<uint64_t>(::getpagesize()) : kBytesForEachCopiedEntry);
}

// Takes what a copy needs from `room`. False if that is too little, or if only a layer can show it.
bool is_quick_to_copy(int directory, uint64_t& room) {
  const sys::Fd opened = sys::try_open(directory, ".", O_RDONLY | O_DIRECTORY);
  const auto fits = [&](const std::string& name) {
    const auto status = sys::try_stat(opened.get(), name);
    if (!status || __builtin_sub_overflow(room, bytes_to_copy(*status), &room)) {
      return false;
    }
    if (S_ISDIR(status->st_mode)) {
      return is_quick_to_copy(sys::open_file(opened.get(), name, O_PATH | O_NOFOLLOW).get(), room);
    }
    return S_ISLNK(status->st_mode) || S_ISSOCK(status->st_mode) || S_ISFIFO(status->st_mode) ||
           (S_ISREG(status->st_mode) &&
            ::faccessat(opened.get(), name.c_str(), R_OK, AT_EACCESS) == 0);
  };
  return opened && std::ranges::all_of(sys::list_directory(opened.get()), fits);
}

// Where the run's other mounts will be, once the image's links have been followed.
std::vector<std::string> real_targets(const plan::AcceptedPlan& plan,
                                      const std::vector<Placement>& placements) {
  const sys::Root image(sys::duplicate(plan.rootfs.get()));
  std::vector<std::string> targets;
  for (const Placement& placement : std::span(placements).subspan(1)) {
    targets.push_back(real_path_in(image, placement.target));
  }
  for (const plan::Grant& grant : plan.grants) {
    targets.push_back(real_path_in(image, grant.target));
  }
  return targets;
}

void add_lock_directory(const std::string& place, int top, views::Owner user) {
  if (place == "/run" && !sys::try_stat(top, "lock")) {
    set_owner_and_mode(make_disk_directory(top, "lock").directory.get(), user, 01777);
  }
}

}  // namespace

// The guard makes it, as the container's root.
bool Layout::can_make_mount_point(const std::string& path) const {
  std::string parent = sys::parent_path(path);
  sys::Fd directory;
  while (!(directory = open_without_links(plan_.rootfs.get(), parent))) {
    parent = sys::parent_path(parent);
    if (parent == "/" && !open_without_links(plan_.rootfs.get(), parent)) {
      return false;
    }
  }
  const uid_t owner = sys::stat_fd(directory.get()).st_uid;
  return ::faccessat(AT_FDCWD, sys::fd_path(directory.get()).c_str(), W_OK, AT_EACCESS) == 0 &&
         (ids_.empty() || spec::outer_id(ids_.uids, 0) == owner);
}

// What the image has there keeps its owners, since a server drops its rights and then looks for its
// own directory. `covered` is empty if the image has nothing.
void Layout::add_usual_place(const std::string& path, const sys::Fd& covered, mode_t mode) {
  Placement placement{.target = path, .writable = true, .executable = true, .is_usual = true};
  uint64_t room =
      std::min(kMostBytesToCopy, plan_.limits["disk"].value_or(UINT64_MAX) / kLeastShareOfDisk);
  if (covered && !is_quick_to_copy(covered.get(), room)) {
    placement.mount = sys::clone_mount(covered.get(), sys::Depth::kTop);
    place(std::move(placement));
    return;
  }
  const DiskDirectory space = disk_.make_shared_directory();
  const int top = space.directory.get();
  if (covered) {
    init::copy_directory(sys::open_directory(covered.get(), ".").get(), top);
    mode = (sys::stat_fd(covered.get()).st_mode & ALLPERMS) | S_IRWXU;
  }
  add_lock_directory(path, top, user_);
  set_owner_and_mode(top, user_, mode);
  placement.filesystem = space.filesystem;
  placement.path = space.name;
  place(std::move(placement));
}

// Nobody asked for it, so the run goes without where the kernel gives no further overlay.
void Layout::try_add_usual_layer(Placement& usual, int space) {
  const sys::Fd lower = std::move(usual.mount);
  try {
    sys::Fd layer = make_private_layer(space, lower.get(), plan_.config.mount_label, user_, {}, {});
    add_lock_directory(usual.target, layer.get(), user_);
    usual.mount = std::move(layer);
  } catch (const sys::Error& error) {
    notes_.push_back(
        fmt::format("{0} is read-only, since it is too large to copy and can have no layer "
                    "({1}); give --tmpfs {0} to write there",
                    usual.target, error.what()));
  }
}

void Layout::add_usual_places() {
  if (placements_.front().writable) {
    return;
  }
  const std::vector<std::string> taken = real_targets(plan_, placements_);
  for (const UsualPlace& usual : kUsualPlaces) {
    const std::string path = usual.path;
    if (std::ranges::any_of(taken, [&](const auto& one) { return sys::path_within(path, one); })) {
      continue;
    }
    // Without the mounts beneath it, which the run's root lacks too.
    const sys::Fd shown = open_without_links(placements_.front().mount.get(), path);
    const bool is_absent = !shown && errno == ENOENT;
    const sys::Fd covered = open_without_links(plan_.rootfs.get(), path);
    if (shown && covered &&
        sys::same_file(sys::stat_fd(shown.get()), sys::stat_fd(covered.get()))) {
      sys::with_context("the image's " + path, [&] { add_usual_place(path, covered, 0); });
    } else if (is_absent && usual.is_made && can_make_mount_point(path)) {
      add_usual_place(path, {}, usual.mode);
    }
  }
}

// A mount point cannot be renamed, but a writable directory above it can, and something else could
// then take the place of a grant or of /run/runwax/git. So that directory becomes a mount too.
void Layout::fix_ways_through_usual_places() {
  std::vector<std::string> ways;
  for (const Placement& usual : placements_) {
    for (const Placement& inner :
         usual.is_usual ? std::span(placements_) : std::span<Placement>()) {
      const size_t end = inner.target.find('/', usual.target.size() + 1);
      if (inner.kind != Placement::Kind::kPrivate && end != std::string::npos &&
          sys::path_within(inner.target, usual.target)) {
        ways.push_back(inner.target.substr(0, end));
      }
    }
  }
  for (const std::string& way : ways) {
    if (std::ranges::count(placements_, way, &Placement::target) == 0 &&
        (open_without_links(plan_.rootfs.get(), way) || errno == ENOENT)) {
      add_private_directory({.destination = way,
                             .kind = plan::PrivateMount::Kind::kVolume,
                             .copy_image = true,
                             .read_only = true});
    }
  }
}

}  // namespace runwax::layout
