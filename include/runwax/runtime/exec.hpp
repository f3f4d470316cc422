#pragma once

#include <memory>

#include "runwax/runtime/pending_process.hpp"

// The work of `exec`: a further process in a container. For `runwax` and `runwax-plan`.
namespace runwax::runtime {

struct ExecRequest {
  spec::Process process;
  ProcessOptions options;
  std::vector<std::string> cgroups;  // the values of --cgroup
};

using OpenNamespaces = std::vector<std::pair<spec::NamespaceKind, sys::Fd>>;

// Those of the process that are not the caller's.
OpenNamespaces foreign_namespaces(pid_t process);

// What `exec` enters.
struct Destination {
  OpenNamespaces namespaces;
  sys::Fd root;  // for a container with no mount namespace
};

// Those of the container's first process that are not the caller's.
Destination destination_of(const Container& container, const spec::Config& config);
// Gives the process the settings of the container's own that it leaves open.
void inherit_settings(spec::Process& process, const spec::Config& config);

// Makes the process, up to the point where it waits to run.
std::unique_ptr<PendingProcess> prepare_exec(const Container& container, const spec::Config& config,
                                             const ExecRequest& request, Destination destination,
                                             Additions additions = {});

}  // namespace runwax::runtime
