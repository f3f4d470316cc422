#include "runwax/changes/set_files.hpp"

#include <sys/vfs.h>

#include <algorithm>

namespace runwax::changes {
namespace {

constexpr const char* kPlaceEnding = ".json";
constexpr const char* kSavedEnding = ".saved";
constexpr uint64_t kRoomForReceipts = uint64_t{256} << 10;

std::vector<std::string> names_ending_in(const site::PrivateDirectory& run, const char* ending) {
  std::vector<std::string> names = sys::list_directory(run.fd());
  std::erase_if(names, [&](const std::string& name) { return !name.ends_with(ending); });
  std::ranges::sort(names);
  return names;
}

}  // namespace

SetNames::SetNames(const std::string& alias)
    : patch(alias + ".patch"),
      bundle(alias + ".bundle"),
      originals(alias + ".originals"),
      place(alias + kPlaceEnding),
      input(alias + ".input") {}

std::string saved_name(const digest::Digest& digest) {
  return digest.hex() + kSavedEnding;
}

std::vector<std::string> list_aliases(const site::PrivateDirectory& run) {
  std::vector<std::string> aliases = names_ending_in(run, kPlaceEnding);
  for (std::string& name : aliases) {
    name.resize(name.rfind('.'));
  }
  std::ranges::sort(aliases);
  return aliases;
}

std::vector<std::string> list_saved_names(const site::PrivateDirectory& run) {
  return names_ending_in(run, kSavedEnding);
}

uint64_t room_beside(int file) {
  struct statfs status{};
  sys::check(::fstatfs(file, &status), "measure the data directory's disk");
  const uint64_t free = status.f_bavail * static_cast<uint64_t>(status.f_bsize);
  // A binary file grows by a quarter in a patch.
  return (free - std::min(free, kRoomForReceipts)) / 3 * 2;
}

bool is_out_of_room(const sys::Error& error) {
  return error.code() == ENOSPC || error.code() == EDQUOT;
}

void empty_file(int file) {
  sys::check(::ftruncate(file, 0), "empty a change set");
  sys::check(::lseek(file, 0, SEEK_SET), "empty a change set");
}

}  // namespace runwax::changes
