#include "process_flags.hpp"

#include <fcntl.h>

#include "runwax/sys/path.hpp"

namespace runwax::cli {

void ProcessFlags::declare(Arguments& arguments) {
  arguments.option("--console-socket PATH", console_socket,
                   "Unix socket that receives the terminal's master");
  arguments.option("--pidfd-socket PATH", pidfd_socket,
                   "Unix socket that receives a pidfd of the process");
  arguments.option("--pid-file FILE", pid_file, "file to write the process id to");
  arguments.option("--preserve-fds", preserve_fds,
                   "pass on this many descriptors after stdio and $LISTEN_FDS");
}

runtime::ProcessOptions ProcessFlags::options(bool foreground, int listen_fds) const {
  const int64_t preserved = preserve_fds.value_or(0);
  if (preserved < 0) {
    throw UsageError("--preserve-fds must not be negative");
  }
  for (int index = 0; index - listen_fds < preserved; ++index) {
    sys::check(::fcntl(STDERR_FILENO + 1 + index, F_SETFD, 0),
               "unable to stat preserved-fd {}: pass on descriptor {}", index,
               STDERR_FILENO + 1 + index);
  }
  const auto absolute = [](const std::string& path) {
    return path.empty() ? path : sys::absolute_path(path);
  };
  return {.pid_file = absolute(pid_file),
          .console_socket = absolute(console_socket),
          .pidfd_socket = absolute(pidfd_socket),
          .listen_fds = listen_fds,
          .preserved_fds = static_cast<int>(preserved),
          .foreground = foreground};
}

void check_terminal(const runtime::ProcessOptions& options, bool terminal) {
  const bool needs_socket = terminal && !options.foreground;
  if (needs_socket && options.console_socket.empty()) {
    sys::fail(
        "cannot allocate tty if runwax will detach without setting console socket; pass "
        "--console-socket, or set process.terminal to false");
  }
  if (!needs_socket && !options.console_socket.empty()) {
    sys::fail("cannot use console socket if runwax will not detach or allocate tty");
  }
}

void CreateFlags::declare(Arguments& arguments) {
  arguments.option("-b,--bundle DIR", bundle,
                   "directory of config.json; the current one by default");
  process.declare(arguments);
  arguments.flag("--no-pivot", no_pivot, "do not use pivot_root, which fails on a ramdisk");
  arguments.flag("--no-new-keyring", no_new_keyring, "keep the caller's session keyring");
  arguments.operand("ID", id, "a name for the container");
}

}  // namespace runwax::cli
