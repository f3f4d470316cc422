#pragma once

#include <termios.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "runwax/runtime/notify.hpp"
#include "runwax/sys/fd.hpp"

// Waiting for a process, in `run` and `exec` without --detach. For `runwax` and `runwax-plan`.
namespace runwax::runtime {

// The runtime as the parent of a process that it waits for: it passes on signals and stdio.
class Foreground {
 public:
  // From here on signals are kept for the process.
  Foreground(bool subreaper, bool with_terminal);
  Foreground(const Foreground&) = delete;
  Foreground& operator=(const Foreground&) = delete;
  ~Foreground();

  // For the process: the caller's own pipes, and pipes of ours in place of anything else, so that
  // it holds no file or terminal of the host.
  [[nodiscard]] const std::array<int, 3>& stdio() const { return stdio_; }

  // Gives the exit code as a shell would. `terminal` is the master, if the process has one.
  int wait(pid_t process, sys::Fd terminal, NotifyRelay* notify = nullptr);
  // Call before the process runs, so that its first output is treated like the rest.
  static void prepare_terminal(int master);

 private:
  struct Stream {
    int from = -1;
    int to = -1;
    sys::Fd owned;  // our end, closed when the stream ends
    std::string pending;

    bool advance();
    void end();
  };

  void attach_terminal(int master);
  std::optional<int> handle_signal(pid_t process, int master);
  void drain_output();

  sys::Fd signals_;
  std::array<int, 3> stdio_{0, 1, 2};
  std::vector<sys::Fd> process_ends_;
  std::vector<Stream> streams_;
  std::optional<termios> caller_settings_;
};

}  // namespace runwax::runtime
