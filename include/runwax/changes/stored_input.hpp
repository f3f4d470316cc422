#pragma once

#include "runwax/changes/set_files.hpp"
#include "runwax/changes/take.hpp"
#include "runwax/git/end_of_run.hpp"

// What the first run of a line began with, stored beside each change set of the line, so that a
// later run can begin there whatever has happened on the host. The content and the packs are links
// into the project's store. `create` writes and reads it.
namespace runwax::changes {

// In the room of a view, from where the supervisor moves it to the change set.
inline constexpr const char* kInputDirectory = "input";
// In that: the patches of the line's earlier runs, and their originals.
inline constexpr const char* kEarlierDirectory = "earlier";

inline SetNames names_of_earlier(const digest::Digest& patch) {
  return SetNames(std::string(kEarlierDirectory) + "/" + patch.hex());
}

// The offset of an ignored file that was copied. Its content is not stored.
inline constexpr uint64_t kNotStored = UINT64_MAX;

struct StoredInput {
  Input input;  // but for its prefix
  views::Entries ignored;
  git::ViewRepositories repositories;  // but for the program and the view's path
};

// `room` is the directory in which the view's repositories were made. The caller holds the lock of
// the project's store.
void store_input(const Input& input, const views::Entries& ignored,
                 const git::ViewRepositories& repositories, int room);

StoredInput load_input(int directory);

}  // namespace runwax::changes
