#include "runwax/plan/mount_table.hpp"

#include <libmount.h>

#include <memory>

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::plan {
namespace {

std::string text_or_empty(const char* text) {
  return text == nullptr ? "" : text;
}

// An overlay has a device of its own, yet shows the files of its layers.
std::vector<std::string> overlay_layers(libmnt_fs* mount) {
  std::vector<std::string> layers;
  for (const char* option : {"lowerdir", "lowerdir+", "upperdir"}) {
    char* value = nullptr;
    size_t size = 0;
    if (::mnt_fs_match_fstype(mount, "overlay") == 0 ||
        ::mnt_fs_get_option(mount, option, &value, &size) != 0) {
      continue;
    }
    for (const std::string_view layer : sys::split({value, size}, ':')) {
      if (layer.starts_with('/')) {
        layers.emplace_back(layer);
      }
    }
  }
  return layers;
}

}  // namespace

std::vector<MountEntry> read_mount_table(const std::string& path) {
  const std::unique_ptr<libmnt_table, void (*)(libmnt_table*)> table(::mnt_new_table(),
                                                                     ::mnt_unref_table);
  const std::unique_ptr<libmnt_iter, void (*)(libmnt_iter*)> cursor(
      ::mnt_new_iter(MNT_ITER_FORWARD), ::mnt_free_iter);
  // By default a line that cannot be parsed is skipped, and its mount would go unjudged.
  ::mnt_table_set_parser_errcb(table.get(), [](libmnt_table*, const char*, int) { return -1; });
  if (!table || !cursor || ::mnt_table_parse_file(table.get(), path.c_str()) != 0) {
    sys::fail_with(errno, "read the mount table");
  }
  std::vector<MountEntry> mounts;
  for (libmnt_fs* mount = nullptr; ::mnt_table_next_fs(table.get(), cursor.get(), &mount) == 0;) {
    mounts.push_back(
        {.id = static_cast<uint64_t>(::mnt_fs_get_id(mount)),
         .parent = static_cast<uint64_t>(::mnt_fs_get_parent_id(mount)),
         .device = ::mnt_fs_get_devno(mount),
         .root = text_or_empty(::mnt_fs_get_root(mount)),
         .point = text_or_empty(::mnt_fs_get_target(mount)),
         .type = text_or_empty(::mnt_fs_get_fstype(mount)),
         .flags = text_or_empty(::mnt_fs_get_vfs_options(mount)),
         .read_only_superblock = text_or_empty(::mnt_fs_get_fs_options(mount)).starts_with("ro"),
         .layers = overlay_layers(mount)});
  }
  return mounts;
}

}  // namespace runwax::plan
