#include "runwax/changes/lasting_home.hpp"

#include <fcntl.h>

#include "runwax/views/linked_tree.hpp"
#include "runwax/views/project_store.hpp"

namespace runwax::changes {

sys::Fd open_cache(const site::PrivateDirectory& data, const std::string& project,
                   const std::string& name) {
  return sys::open_if_present(views::ProjectStore(data, project).directory().fd(), name,
                              O_RDONLY | O_NOFOLLOW);
}

// It is not synced: each file in it has a digest, and a cache that is damaged starts empty.
void replace_cache(const site::PrivateDirectory& data, const std::string& project,
                   const std::string& name, int file) {
  const views::ProjectStore store(data, project);
  sys::remove_tree(store.directory().fd(), name);
  views::link_file(file, store.directory().fd(), name);
}

}  // namespace runwax::changes
