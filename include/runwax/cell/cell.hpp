#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// A cell confines a helper of ours that reads bytes which a workload or a project chose, so that a
// flaw in its parsers reaches neither the key nor the journal. This runs in the helper; helper.hpp
// starts one, and bounds its time.
//
// The helper gets a read-only root that is empty but for the paths that it names, which confines it
// on a kernel without Landlock too. It has no capability, and only the system calls that work on
// its own memory, threads and files: it cannot start a program, or signal or trace a process.
namespace runwax::cell {

struct Cell {
  std::vector<std::string> readable;  // paths, which it finds where the host has them
  std::vector<std::string> hidden;    // directories that are empty even beneath those
  // Directories that it has open, and may read. ".." must lead from them to nothing of the host's.
  std::vector<int> trees;
  // Whatever their owners and modes. It keeps the one capability for that, and may call chmod.
  bool reads_any_file = false;
  bool has_network = false;
  std::optional<uid_t> user;            // also its group; nothing: it stays who it is
  uint64_t memory = uint64_t{4} << 30;  // of address space, beyond what it has on entering
};

// For a process with one thread and CAP_SYS_ADMIN. From then on it dies with its parent.
void enter(const Cell& cell);

}  // namespace runwax::cell
