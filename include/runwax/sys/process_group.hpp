#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runwax/sys/process.hpp"

// Runs an operator's command in a process group of its own, so that all which it starts ends with
// it. For a process with one thread.
namespace runwax::sys {

struct GroupCommand {
  std::string path;
  std::vector<std::string> arguments;                   // with argv[0]
  std::optional<std::vector<std::string>> environment;  // nothing: the caller's
  int input = -1;
  std::function<void()> prepare;  // runs in the child, once that has its streams
  size_t kept_bytes = 0;          // of the end of each output
  // The command is cut short after this time, beyond so much stdout, or once `stop` is readable.
  std::chrono::seconds time{};
  size_t most_output = SIZE_MAX;
  int stop = -1;
};

struct GroupResult {
  struct Output {
    std::string end;
    size_t size = 0;  // of all of it
  };

  std::optional<ExitStatus> status;  // nothing if it was cut short
  Output output;
  Output errors;
};

inline constexpr int kExitNotExecuted = 127;

GroupResult run_in_group(const GroupCommand& command);

}  // namespace runwax::sys
