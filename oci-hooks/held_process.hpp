#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "runwax/json/document.hpp"
#include "runwax/sys/root.hpp"

// The hook's way to look at the workload before it runs.
namespace runwax::hook {

// A process that is stopped at exec, as /proc shows it from outside.
class HeldProcess {
 public:
  // Fails unless it is stopped by its parent's trace.
  explicit HeldProcess(pid_t pid);

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] const sys::Root& root() const { return root_; }

  // Each takes a path beneath /proc/PID.
  [[nodiscard]] sys::Fd open(const std::string& path, int flags) const;
  [[nodiscard]] std::string read(const std::string& path) const;
  [[nodiscard]] std::string read_link(const std::string& path) const;

  // The first number of a line of its status.
  [[nodiscard]] uint64_t status_number(std::string_view key, int base = 10) const;

 private:
  pid_t pid_;
  sys::Fd directory_;
  std::string status_;
  sys::Root root_;
};

}  // namespace runwax::hook
