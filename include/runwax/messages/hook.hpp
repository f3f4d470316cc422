#pragma once

#include <sys/stat.h>

#include <array>
#include <map>
#include <string>

#include "runwax/cgroup/cgroup.hpp"
#include "runwax/messages/link.hpp"
#include "runwax/receipt/run.hpp"

// What the supervisor asks of the receipt hook, and what the hook answers. `create` and `exec` say
// what to expect, and the hook signs a control as achieved only if the held process agrees.
// A running supervisor may be of an earlier release than the hook or the `exec` that it meets, so
// no member is renamed, and a new one is a `json::IfSet`.
namespace runwax::messages {

// Of a plan with `nested-sandbox`. The directory above it is covered.
inline constexpr const char* kSpareProcfs = "/dev/.nested/proc";

// A device and an inode.
using FileId = std::array<uint64_t, 2>;
inline FileId file_id(int fd) {
  const struct stat status = sys::stat_fd(fd);
  return {status.st_dev, status.st_ino};
}
// Of a process's three streams. Nothing stands for /dev/null.
using StreamIds = std::array<std::optional<FileId>, 3>;

// The same for every process of a run.
struct ExpectedBoundary {
  std::string config_dir;
  std::string data_dir;
  receipt::Run run;
  cgroup::Cgroup cgroup;
  policy::Limits limits;
  spec::CapabilitySet capabilities = 0;
  bool nested_sandbox = false;
  std::vector<std::string> optional_controls;
};

// `exec` sends one to the supervisor.
struct ExpectedProcess {
  static constexpr int kVersion = 1;

  size_t argument_count = 0;
  digest::Digest command;
  digest::Digest later_arguments;  // all but the first
  digest::Digest environment;
  plan::VariableNames variables;
  uint32_t uid = 0;
  uint32_t gid = 0;
  std::vector<std::array<uint64_t, 3>> rlimits;  // the resource, the soft limit and the hard one
  StreamIds streams;
  uint64_t filters = 0;  // of seccomp
};

struct ProcessAtExec {
  json::Inline<ExpectedProcess> expected;
  pid_t pid = 0;
  SelfTests self_tests;
};

struct ExpectedMount {
  std::string target;
  FileId identity{};
  bool writable = false;
  bool executable = false;
  bool copy = false;
  bool live = false;
  json::IfSet<bool> borrowed;  // it lies in a copy
};

struct ExpectedStart {
  std::vector<ExpectedMount> mounts;
  std::vector<digest::Digest> executables;  // empty: any
  receipt::Surroundings fields;
};

// Their inodes, by their names in /proc/PID/ns.
using Namespaces = std::map<std::string, uint64_t>;

// It goes under `kKey` in the OCI state on the hook's stdin. No other runtime adds that.
struct HookRequest {
  static constexpr int kVersion = 1;
  static constexpr std::string_view kKey = "runwax";

  ExpectedBoundary boundary;
  ProcessAtExec process;
  json::IfSet<ExpectedStart> start;    // for the first process
  json::IfSet<Namespaces> namespaces;  // for an `exec`: those of the first
};

// All of the hook's stdout. It has one of the two.
struct HookAnswer {
  static constexpr int kVersion = 1;

  json::IfSet<receipt::Anchor> anchor;
  json::IfSet<RefusalParts> refusal;
};

}  // namespace runwax::messages
