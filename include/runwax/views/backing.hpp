#pragma once

#include <cstdint>
#include <string>

#include "runwax/site/directories.hpp"

// Room on the data directory's disk, for writable views that are larger than memory. For
// `runwax-plan`.
namespace runwax::views {

inline constexpr const char* kScratchDirectory = "scratch";

// scratch/NAME in the data directory, which it borrows. A forked child keeps it in use too.
class ScratchDirectory {
 public:
  ScratchDirectory(const site::PrivateDirectory& data, const std::string& name);
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  [[nodiscard]] int fd() const { return directory_.get(); }
  // Whoever else still has it.
  void remove() const;

 private:
  const site::PrivateDirectory& data_;
  sys::Fd directory_;
};

// Removes those that are not in use.
void sweep_scratch_directories(const site::PrivateDirectory& data);

// For one whose users are dead: a process lets go of its locks only one by one.
void remove_scratch_directory(const site::PrivateDirectory& data, const std::string& name);

// What a tree takes on disk, as far as one walk can see while others change it.
uint64_t estimate_bytes_on_disk(int directory);

// As `sys::remove_tree`, for a tree of any depth and with any modes.
void discard_tree(int directory, const std::string& name);

}  // namespace runwax::views
