#include "runwax/sys/waiting.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <vector>

#include "runwax/sys/error.hpp"
#include "runwax/sys/time.hpp"

namespace runwax::sys {

Deadline sooner(Deadline one, Deadline other) {
  if (one && other) {
    return std::min(*one, *other);
  }
  return one ? one : other;
}

int first_readable(std::initializer_list<int> fds, Deadline deadline) {
  std::vector<pollfd> watched;
  for (const int fd : fds) {
    watched.push_back({fd, POLLIN, 0});
  }
  while (true) {
    if (::poll(watched.data(), watched.size(), poll_timeout(deadline)) < 0 && errno != EINTR) {
      fail_with(errno, "poll");
    }
    for (const pollfd& one : watched) {
      if (one.revents != 0) {
        return one.fd;
      }
    }
    if (deadline && Clock::now() >= *deadline) {
      return -1;
    }
  }
}

Flag::Flag() : event_(check(::eventfd(0, EFD_CLOEXEC), "make an eventfd")) {}

void Flag::raise() const {
  check(::eventfd_write(fd(), 1), "wake a thread");
}

}  // namespace runwax::sys
