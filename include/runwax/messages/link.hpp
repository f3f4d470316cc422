#pragma once

#include <cstdint>

// What a guard, an `exec` and the supervisor tell each other over their sockets.
namespace runwax::messages {

// Between a guard and the supervisor. A running container may be of an earlier release than the
// `exec` that meets it, so a value never changes.
enum class Link : uint32_t {
  // From the guard.
  kBorn = 1,          // one descriptor: the workload's pidfd
  kHeld = 2,          // the workload has been executed, and is stopped before its first instruction
  kResized = 3,       // the engine's terminal has a new size
  kEnded = 4,         // value: the workload's wait status
  kEmptied = 5,       // no other process is left in the container
  kFailed = 13,       // text: why the guard ends the container
  kInterrupted = 14,  // value: a signal that asks the workload to stop

  // From the workload, before it is executed.
  kSelfTests = 6,  // text: SelfTests

  // From the supervisor.
  kRelease = 7,
  kRefuse = 8,  // text: what `start` or `exec` fails with
  kExit = 9,    // value: the guard's exit code
  kKillAll = 12,
  kLeaveIfAsked = 20,  // the workload has ended, and a signal to stop now ends the guard

  // Between `exec` and the supervisor.
  kBoundary = 10,  // see `Boundary`
  kSession = 11,   // see `send_session`
};

// What the workload found when it tried the restraints that it had put on itself.
struct SelfTests {
  static constexpr int kVersion = 1;

  int landlock = 0;  // its version; 0 if it is not in force
  bool seccomp = false;
  bool nested_sandbox = false;
  bool no_privileged_files = false;
};

// The guard's exit codes, beside the workload's own.
inline constexpr int kExitRefused = 1;
inline constexpr int kExitUnaccounted = 125;  // the receipt or the clean-up failed
inline constexpr int kExitLimit = 137;

}  // namespace runwax::messages
