#include "runwax/changes/lasting_home.hpp"

#include <fcntl.h>

#include "runwax/views/linked_tree.hpp"
#include "runwax/views/project_store.hpp"

namespace runwax::changes {
namespace {

std::string cache_name(const std::string& path) {
  return "cache-" + digest::of_bytes(path).hex();
}

}  // namespace

sys::Fd open_cache(const site::PrivateDirectory& data, const std::string& project,
                   const std::string& path) {
  return sys::open_if_present(views::ProjectStore(data, project).directory().fd(), cache_name(path),
                              O_RDONLY | O_NOFOLLOW);
}

// It is not synced: each file in it has a digest, and a cache that is damaged starts empty.
void replace_cache(const site::PrivateDirectory& data, const std::string& project,
                   const std::string& path, int file) {
  const views::ProjectStore store(data, project);
  sys::remove_tree(store.directory().fd(), cache_name(path));
  views::link_file(file, store.directory().fd(), cache_name(path));
}

}  // namespace runwax::changes
