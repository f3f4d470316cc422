#include "real_path.hpp"

#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::layout {

std::string path_in(const sys::Root& root, int file) {
  return sys::clean_path("/" + sys::path_of(file).substr(sys::path_of(root.fd()).size()));
}

std::string real_path_in(const sys::Root& root, const std::string& path) {
  const sys::Fd place = root.try_open(path, O_PATH);
  return place ? path_in(root, place.get()) : path;
}

}  // namespace runwax::layout
