#pragma once

#include <linux/filter.h>

#include <string>
#include <vector>

#include "runwax/spec/seccomp.hpp"

// Seccomp profiles as programs for the kernel. The runtime compiles them, and the container's
// process only loads them.
namespace runwax::seccomp {

// Ready for seccomp(SECCOMP_SET_MODE_FILTER).
struct Filter {
  std::vector<sock_filter> program;
  unsigned flags = 0;  // with SECCOMP_FILTER_FLAG_NEW_LISTENER if a rule notifies
};

// `cache_directory` is made if it is missing. A cache that cannot be used or trusted costs time
// and nothing else.
Filter compile(const spec::Seccomp& profile, const std::string& cache_directory);

// Fails on a call that libseccomp cannot name, which `compile` leaves out of its rule.
void require_known_calls(const spec::Seccomp& profile);

// For planned workloads, on top of the engine's filter. It allows everything but the calls that
// reach past the container's namespaces. `nested_sandbox` leaves namespaces and mounts allowed.
Filter baseline(const std::string& cache_directory, bool nested_sandbox = false);

// On top of the baseline, for a workload that writes to the host: no call can give a file a setuid
// or setgid bit, or a capability.
Filter no_privileged_files(const std::string& cache_directory);

// What `features` reports.
struct Support {
  std::vector<std::string> architectures;
  std::vector<std::string> supported_flags;
  std::string library_version;
};

Support support();

}  // namespace runwax::seccomp
