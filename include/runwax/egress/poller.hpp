#pragma once

#include <sys/epoll.h>

#include <array>
#include <span>

#include "runwax/sys/waiting.hpp"

// The descriptors that an event loop waits for, each reported by a token. For runwax-egress and
// runwax-broker.
namespace runwax::egress {

class Poller {
 public:
  // Each edge of a connection's socket.
  static constexpr uint32_t kEdges = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET;

  Poller();

  void watch(int fd, uint64_t token, uint32_t events = EPOLLIN) const;
  void change(int fd, uint64_t token, uint32_t events) const;
  void forget(int fd) const;
  // A bounded batch, which is valid until the next call.
  std::span<const epoll_event> wait(sys::Deadline until);

 private:
  sys::Fd epoll_;
  std::array<epoll_event, 64> events_{};
};

}  // namespace runwax::egress
