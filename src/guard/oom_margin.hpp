#pragma once

#include <cstdint>
#include <optional>

#include "runwax/sys/fd.hpp"

// When a run fills its memory with files, the guard may be its largest process, and so the kernel's
// victim. This makes the workload come first. It runs in the process that splits into the two.
namespace runwax::guard {

class OomMargin {
 public:
  // Before the split, so that the workload inherits its score. That stays as the engine set it,
  // unless the guard may not lower its own.
  OomMargin(int procfs, std::optional<uint64_t> memory_limit);

  void lower_guard() const;

 private:
  [[nodiscard]] bool try_set(int score) const;

  sys::Fd file_;
  int guards_score_ = 0;
};

}  // namespace runwax::guard
