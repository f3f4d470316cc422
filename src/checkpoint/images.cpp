#include "images.hpp"

#include "runwax/json/codec.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::checkpoint {
namespace {

// runc's, with the same meaning.
constexpr const char* kStreamsFile = "descriptors.json";
// CRIU never returns from a file of pages that is cut short. Other runtimes do not write this.
constexpr const char* kSizesFile = "page-sizes.json";

using Sizes = std::map<std::string, int64_t>;

bool holds_memory(std::string_view name) {
  return name.starts_with("pages-") && name.ends_with(".img");
}

}  // namespace

void mark_unfinished(const std::string& images) {
  const sys::Fd directory = sys::open_directory(AT_FDCWD, images);
  sys::remove_tree(directory.get(), kStreamsFile);
  for (const std::string& name : sys::list_directory(directory.get())) {
    // CRIU would write into an old file, which others may be able to read.
    if (name == kSizesFile || holds_memory(name)) {
      sys::remove_tree(directory.get(), name);
    }
  }
}

void finish_images(const std::string& images, const std::vector<std::string>& streams) {
  const sys::Fd directory = sys::open_directory(AT_FDCWD, images);
  Sizes sizes;
  for (const std::string& name : sys::list_directory(directory.get())) {
    if (name.ends_with(".img")) {
      const sys::Fd file = sys::open_file(directory.get(), name, O_RDONLY | O_NONBLOCK);
      sys::check(::fsync(file.get()), "sync {}/{}", images, name);
      if (holds_memory(name)) {
        sizes[name] = sys::stat_fd(file.get()).st_size;
      }
    }
  }
  for (const auto& [name, value] :
       {std::pair{kSizesFile, json::encode(sizes)}, {kStreamsFile, json::encode(streams)}}) {
    sys::replace_file(directory.get(), name, json::dump(value), 0600, sys::Durability::kSynced);
  }
}

std::vector<std::string> check_images(const std::string& images) {
  const auto streams = sys::try_read_file(AT_FDCWD, sys::join_path(images, kStreamsFile));
  if (!streams) {
    sys::fail("--image-path: {} holds no finished checkpoint: it has no {}", images, kStreamsFile);
  }
  Sizes sizes;
  if (const auto text = sys::try_read_file(AT_FDCWD, sys::join_path(images, kSizesFile))) {
    json::decode_into(json::Document(kSizesFile, *text).root(), sizes);
  }
  for (const auto& [name, size] : sizes) {
    const auto status = sys::try_stat_target(sys::join_path(images, name));
    if (!status || status->st_size < size) {
      sys::fail("the checkpoint in {} is damaged: {} has {} of its {} bytes", images,
                sys::printable(name), status ? status->st_size : 0, size);
    }
  }
  return json::Document(kStreamsFile, *streams).root().strings();
}

}  // namespace runwax::checkpoint
