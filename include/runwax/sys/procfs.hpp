#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runwax/sys/fd.hpp"

// A /proc that can be trusted, and the caller's own privileges. For any process.
namespace runwax::sys {

// The caller's /proc, verified to be procfs. Paths are relative to it and cross no mount, so that
// nothing mounted over a file can take a write that was meant for the kernel.
class Procfs {
 public:
  Procfs();
  // A private mount where one can be made: the caller's /proc/sys may be read-only.
  static Procfs fresh_or_mounted();

  [[nodiscard]] int fd() const { return directory_.get(); }
  [[nodiscard]] Fd open(const std::string& path, int flags) const;
  [[nodiscard]] std::string read(const std::string& path) const;
  void write(const std::string& path, std::string_view value) const;

 private:
  explicit Procfs(Fd directory);

  Fd directory_;
};

// False for root of any user namespace but the first, as under rootless podman.
bool is_host_root();
bool in_initial_user_namespace();
// Whether uid 0 of the caller's user namespace is the host's root.
bool zero_is_host_root();
// Whether the capability is effective, in the caller's user namespace.
bool has_capability(int capability);
// Bit N stands for capability N.
uint64_t effective_capabilities();

}  // namespace runwax::sys
