#include "runwax/views/library.hpp"

#include <algorithm>
#include <cstdio>

#include "runwax/json/codec.hpp"
#include "runwax/plan/sources.hpp"
#include "runwax/sys/time.hpp"
#include "runwax/views/backing.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::views {
namespace {

constexpr const char* kNoteFile = "note.json";
constexpr const char* kIncoming = "incoming";
constexpr const char* kOutgoing = "outgoing";

// Locked while it is open, and cleared of what a killed writer left.
site::PrivateDirectory lock_library(const site::PrivateDirectory& data) {
  site::PrivateDirectory library = data.locked_subdirectory(plan::kLibraryDirectory);
  discard_tree(library.fd(), kIncoming);
  discard_tree(library.fd(), kOutgoing);
  return library;
}

// False if there is no such item.
bool take_out(const site::PrivateDirectory& library, const std::string& hex) {
  const int result = ::renameat(library.fd(), hex.c_str(), library.fd(), kOutgoing);
  return (result == 0 || errno != ENOENT) && sys::check(result, "remove {}", hex) == 0;
}

}  // namespace

LibraryItem add_to_library(const site::PrivateDirectory& data, int tree, std::string name,
                           CopyOptions options) {
  const site::PrivateDirectory library = lock_library(data);
  const site::PrivateDirectory incoming = library.subdirectory(kIncoming);
  options.hide.emplace_back(".git");
  try {
    const Measurement copied = copy_into(tree, incoming.fd(), plan::kLibraryTree, options);
    LibraryItem item{copied.digest, std::move(name), copied.bytes, copied.entries,
                     sys::format_time(std::chrono::system_clock::now())};
    sys::create_file(incoming.fd(), kNoteFile, json::serialize(item), 0600);
    sys::check(::syncfs(incoming.fd()), "sync the library");
    const std::string hex = item.digest.hex();
    take_out(library, hex);
    sys::check(::renameat(library.fd(), kIncoming, library.fd(), hex.c_str()), "store {}", hex);
    sys::check(::fsync(library.fd()), "sync the library");
    discard_tree(library.fd(), kOutgoing);
    return item;
  } catch (const sys::Error&) {
    discard_tree(library.fd(), kIncoming);
    throw;
  }
}

std::vector<LibraryItem> list_library(const site::PrivateDirectory& data) {
  const auto library = data.try_subdirectory(plan::kLibraryDirectory);
  if (!library) {
    return {};
  }
  std::vector<LibraryItem> items;
  for (const std::string& hex : sys::list_directory(library->fd())) {
    const auto digest = digest::Digest::parse("sha256:" + hex);
    const std::string path = child_path(hex, kNoteFile);
    const auto text = digest ? sys::try_read_file(library->fd(), path) : std::nullopt;
    if (digest && text) {
      items.push_back(json::deserialize<LibraryItem>(child_path(library->path(), path), *text));
      items.back().digest = *digest;
    }
  }
  std::sort(items.begin(), items.end(), [](const LibraryItem& one, const LibraryItem& other) {
    return one.added < other.added;
  });
  return items;
}

void remove_from_library(const site::PrivateDirectory& data, const digest::Digest& digest) {
  const site::PrivateDirectory library = lock_library(data);
  if (!take_out(library, digest.hex())) {
    sys::fail("the library has no {}; `runwax library list` shows what it has", digest.text());
  }
  discard_tree(library.fd(), kOutgoing);
}

}  // namespace runwax::views
