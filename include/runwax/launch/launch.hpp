#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runwax/launch/actions.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/fd.hpp"

// The whole list of steps that makes one process, and the signals that go with it. The runtime
// writes it, and the container's process reads it.
namespace runwax::launch {

struct Step {
  std::string label;  // begins the message of its failure; usually the config's key
  Action action;
};

// An ordered list. Its members are defined once, because the variant is slow to compile.
class Steps {
 public:
  Steps();
  Steps(Steps&& other) noexcept;
  Steps& operator=(Steps&& other) noexcept;
  Steps(const Steps&) = delete;
  Steps& operator=(const Steps&) = delete;
  ~Steps();

  void add(std::string label, Action&& action);
  void append(Steps others);
  [[nodiscard]] const std::vector<Step>& list() const { return list_; }

 private:
  std::vector<Step> list_;
};

// Everything that makes one process of a container, fully resolved.
struct Launch {
  int cgroup = -1;  // the v2 cgroup in which the first clone is born
  // If there are any, a short-lived process runs these and then clones the real one. They are what
  // must come before a new user namespace, or before a PID namespace can be entered.
  Steps prelude;
  uint64_t clone_flags = 0;
  Steps steps;

  int preserved_fds = 0;  // the workload inherits this many after stderr
  int start_fifo = -1;    // with no FIFOs, the process runs as soon as the runtime commits
  int report_fifo = -1;
  std::vector<int> borrowed;  // every other descriptor that a step names
  std::vector<sys::Fd> owned;

  // Keeps the descriptor open as long as the launch, and gives its number.
  int keep(sys::Fd fd);
};

// Between the runtime and the process. A created container may be of an earlier release than the
// `start` that meets it, so a value never changes.
enum class Signal : uint32_t {
  kError = 1,  // text: why the process gives up. value: a Failure
  kBorn = 2,   // value: the PID of the process that the prelude made
  kProceed = 3,
  kWantSource = 4,  // value: the index of a mount
  kSource = 5,      // one descriptor
  kTerminal = 6,    // one descriptor: the master
  kPaused = 7,
  kListener = 8,  // the seccomp listener: a descriptor, or as the value its number
  kReady = 9,
};

enum class Failure : int64_t { kOther = 0, kProgramMissing = 1, kHookFailed = 2 };

class HookFailed : public sys::Error {
 public:
  using Error::Error;
};

// The container's program is not there, or may not be executed.
class ProgramMissing : public sys::Error {
 public:
  using Error::Error;
};

}  // namespace runwax::launch
