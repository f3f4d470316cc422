#include "layer.hpp"

#include "runwax/layout/layout.hpp"
#include "runwax/runtime/id_maps.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/selinux.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::layout {
namespace {

// An overlay shows the owner and the mode of the upper directory, so they must be the lower one's.
void make_like(int parent, const std::string& name, const sys::Fd& model) {
  const sys::Fd made = make_disk_directory(parent, name).directory;
  struct stat status{};
  if (model) {
    status = sys::stat_fd(model.get());
  }
  // EINVAL: the user namespace does not map the owner.
  if (::fchown(made.get(), status.st_uid, status.st_gid) < 0 && errno != EINVAL) {
    sys::fail_with(errno, "give a directory away");
  }
  sys::check(::fchmod(made.get(), status.st_mode & ALLPERMS), "set the mode of a directory");
}

sys::Fd make_way_to(int upper, int lower, const std::string& path) {
  sys::Fd directory = sys::duplicate(upper);
  std::string way;
  for (const std::string_view name : sys::split(views::parent_of(path), '/')) {
    const std::string part(name);
    way = views::child_path(way, part);
    if (!sys::try_stat(directory.get(), part)) {
      make_like(directory.get(), part, views::try_open_beneath(lower, way, O_PATH | O_DIRECTORY));
    }
    directory = sys::open_file(directory.get(), part, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  }
  return directory;
}

// To an overlay, the device 0 in its upper layer says that nothing is there.
void cover(int upper, int lower, const std::string& path) {
  const sys::Fd directory = make_way_to(upper, lower, path);
  sys::check(::mknodat(directory.get(), std::string(views::name_of(path)).c_str(), S_IFCHR, 0),
             "hide {}", sys::printable(path));
}

void put_mended(int upper, int lower, const MendedFile& file, views::Owner owner) {
  const sys::Fd directory = make_way_to(upper, lower, file.path);
  const std::string name(views::name_of(file.path));
  if (file.is_link) {
    sys::check(::symlinkat(file.content.c_str(), directory.get(), name.c_str()), "make a symlink");
    sys::check(::fchownat(directory.get(), name.c_str(), owner.uid, owner.gid, AT_SYMLINK_NOFOLLOW),
               "give a symlink away");
    return;
  }
  const sys::Fd made = sys::open_file(directory.get(), name, O_WRONLY | O_CREAT | O_EXCL, 0);
  sys::write_all(made.get(), file.content);
  set_owner_and_mode(made.get(), owner, file.mode);
}

}  // namespace

sys::Fd make_private_layer(int space, int lower, const std::string& label,
                           std::optional<views::Owner> owner, std::span<const std::string> covered,
                           std::span<const MendedFile> mended) {
  sys::attach_mount(lower, make_disk_directory(space, "lower").directory.get());
  const struct stat status = sys::stat_fd(lower);
  const views::Owner user = owner.value_or(views::Owner{status.st_uid, status.st_gid});
  const sys::Fd upper = make_disk_directory(space, "upper").directory;
  for (const std::string& path : covered) {
    cover(upper.get(), lower, path);
  }
  for (const MendedFile& file : mended) {
    sys::with_context("fit " + sys::printable(file.path) + " to the run",
                      [&] { put_mended(upper.get(), lower, file, user); });
  }
  set_owner_and_mode(upper.get(), user, status.st_mode & ALLPERMS);
  make_disk_directory(space, "work");
  // Relative, because the workload can read these options.
  sys::check(::fchdir(space), "enter a private layer");
  std::vector<sys::FilesystemOption> options{
      {"lowerdir", "lower"}, {"upperdir", "upper"}, {"workdir", "work"}};
  if (!sys::in_initial_user_namespace()) {
    options.emplace_back("userxattr", "");
  }
  return sys::make_filesystem("overlay", sys::with_label(std::move(options), label), 0);
}

void try_lend(int mount, views::Owner user) {
  const struct stat status = sys::stat_fd(mount);
  if (status.st_uid == user.uid || !sys::in_initial_user_namespace()) {
    return;
  }
  const auto swap = [](uint32_t owner, uint32_t borrower) {
    std::vector<spec::IdMapping> map{{owner, borrower, 1}};
    if (owner != borrower) {
      map.push_back({borrower, owner, 1});
    }
    return map;
  };
  const sys::Fd ids =
      runtime::make_user_namespace({swap(status.st_uid, user.uid), swap(status.st_gid, user.gid)});
  sys::try_change_mount(mount, {.set = MOUNT_ATTR_IDMAP, .user_namespace = ids.get()},
                        sys::Depth::kTop);
}

}  // namespace runwax::layout
