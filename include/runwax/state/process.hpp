#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "runwax/sys/fd.hpp"

// Whether a recorded process is still alive. For `runwax` and `runwax-plan`.
namespace runwax::state {

// Tells one process from every other that has had or will have its PID. It is stored as JSON, under
// the names of its members.
struct ProcessIdentity {
  pid_t pid = 0;
  uint64_t start_ticks = 0;
  std::string boot_id;
  // The recorder's. A PID means nothing in another PID namespace, nor a start time in another
  // time namespace.
  uint64_t pid_namespace = 0;
  uint64_t time_namespace = 0;

  static ProcessIdentity of(pid_t pid);
};

enum class Liveness { kAlive, kDead, kUnknown };

struct Sighting {
  Liveness liveness = Liveness::kUnknown;
  sys::Fd pidfd;  // if alive: a handle that can never reach another process
};

Sighting look_for(const ProcessIdentity& process);
// Quicker, for a caller that needs no handle.
Liveness liveness_of(const ProcessIdentity& process);

// Of /proc/PROCESS/stat, each at the number that proc_pid_stat(5) gives it. The first two are left
// empty, and the others are missing if the process has gone.
std::vector<std::string> read_stat_fields(const std::string& process);

}  // namespace runwax::state
