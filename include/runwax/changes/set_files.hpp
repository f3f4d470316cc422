#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runwax/digest/digest.hpp"
#include "runwax/site/directories.hpp"
#include "runwax/sys/error.hpp"

// The files of a run's change sets, in changes/RUN of the data directory: their names, and the room
// for them. The supervisor writes them, and the verbs read them.
namespace runwax::changes {

inline constexpr int kChangeSetVersion = 1;

// Beside the runs' directories: one that is being removed.
inline constexpr const char* kOutgoingChanges = "outgoing";

// The names of one grant's files, as the run's end leaves them.
struct SetNames {
  explicit SetNames(const std::string& alias);

  std::string patch;
  std::string bundle;
  std::string originals;
  std::string place;  // says where the change set belongs
  std::string input;  // the directory of stored_input.hpp
};

// What the run has of the template's `keep`.
inline constexpr const char* kKeptFile = "home.kept";

// A patch or a bundle that was saved while the run went on is named by its digest instead.
std::string saved_name(const digest::Digest& digest);

// What a run's directory has. Both are sorted.
std::vector<std::string> list_aliases(const site::PrivateDirectory& run);
std::vector<std::string> list_saved_names(const site::PrivateDirectory& run);

// What a change set may take of the filesystem that holds this file, so that receipts still fit.
uint64_t room_beside(int file);
bool is_out_of_room(const sys::Error& error);
// For another try at writing it.
void empty_file(int file);

}  // namespace runwax::changes
