#include "runwax/sys/terminal.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "runwax/sys/error.hpp"

namespace runwax::sys {

Fd open_terminal_peer(int master) {
  const int unlocked = 0;
  check(::ioctl(master, TIOCSPTLCK, &unlocked), "unlock the terminal");
  return Fd(
      check(::ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "open the terminal"));
}

void copy_window_size(int from, int to) {
  winsize size{};
  if (::ioctl(from, TIOCGWINSZ, &size) == 0 && (size.ws_row != 0 || size.ws_col != 0)) {
    ::ioctl(to, TIOCSWINSZ, &size);
  }
}

std::optional<termios> make_raw(int terminal) {
  termios original{};
  if (::tcgetattr(terminal, &original) < 0) {
    return std::nullopt;
  }
  termios raw = original;
  ::cfmakeraw(&raw);
  check(::tcsetattr(terminal, TCSANOW, &raw), "make the terminal raw");
  return original;
}

bool means_hangup(int code, int fd) {
  // A terminal gives EIO for other causes too.
  pollfd end{fd, 0, 0};
  return code == EPIPE || code == ECONNRESET ||
         (code == EIO && ::poll(&end, 1, 0) > 0 && (end.revents & POLLHUP) != 0);
}

void let_keys_signal(int terminal) {
  if (termios settings{}; ::tcgetattr(terminal, &settings) == 0) {
    settings.c_lflag |= ISIG;
    ::tcsetattr(terminal, TCSANOW, &settings);
  }
}

}  // namespace runwax::sys
