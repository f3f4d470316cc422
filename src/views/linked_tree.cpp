#include "runwax/views/linked_tree.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"

namespace runwax::views {

bool has_many_names(const struct stat& status) {
  constexpr nlink_t kMany = 30'000;
  return status.st_nlink > kMany;
}

void link_file(int file, int directory, const std::string& name) {
  sys::check(
      ::linkat(AT_FDCWD, sys::fd_path(file).c_str(), directory, name.c_str(), AT_SYMLINK_FOLLOW),
      "link {}", name);
}

sys::Fd link_tree(int tree, int directory, const std::string& name,
                  const std::function<bool(const Entry&)>& left_out) {
  const auto make_directory = [](int parent, const std::string& path) {
    sys::check(::mkdirat(parent, path.c_str(), 0), "make {}", path);
    sys::check(::fchmodat(parent, path.c_str(), 0755, 0), "open up {}", path);
  };
  make_directory(directory, name);
  sys::Fd made = sys::open_directory(directory, name);
  const auto is_linked = [&](const Entry& entry) { return !left_out || !left_out(entry); };
  for (const Entry& entry : list_tree(tree, {.label = name, .keep = is_linked})) {
    if (entry.is_directory()) {
      make_directory(made.get(), entry.path);
    } else {
      sys::check(::linkat(tree, entry.path.c_str(), made.get(), entry.path.c_str(), 0), "link {}",
                 entry.path);
    }
  }
  return made;
}

}  // namespace runwax::views
