#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runwax/layout/layout.hpp"

// Lets a workload under SELinux load the programs of a borrowed directory. For `create`.
//
// An overlay shows the run's label, but when a loader protects its pages, the kernel checks the
// label of the file beneath. So programs are copied to the upper layer, which has the run's.
namespace runwax::layout {

class BorrowedPrograms {
 public:
  explicit BorrowedPrograms(const plan::AcceptedPlan& plan);

  // `borrowed` has its layer over `lower` by now; other placements are left alone. Gives a note if
  // a program was left out.
  std::optional<std::string> copy_up(const Placement& borrowed, int lower);

 private:
  void copy_beneath(int directory, size_t depth);
  void copy_if_program(int directory, const std::string& name, const struct stat& status);

  std::string process_label_;
  uint64_t room_;  // for all directories together
  size_t left_out_ = 0;
};

}  // namespace runwax::layout
