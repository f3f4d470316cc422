#include "runwax/egress/poller.hpp"

#include "runwax/sys/error.hpp"
#include "runwax/sys/time.hpp"

namespace runwax::egress {

Poller::Poller() : epoll_(sys::check(::epoll_create1(EPOLL_CLOEXEC), "epoll")) {}

void Poller::watch(int fd, uint64_t token, uint32_t events) const {
  epoll_event event{events, {.u64 = token}};
  sys::check(::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event), "watch a descriptor");
}

void Poller::change(int fd, uint64_t token, uint32_t events) const {
  epoll_event event{events, {.u64 = token}};
  sys::check(::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event), "watch a descriptor anew");
}

void Poller::forget(int fd) const {
  sys::check(::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr), "stop watching a descriptor");
}

std::span<const epoll_event> Poller::wait(sys::Deadline until) {
  const int count = sys::retry([&] {
    return ::epoll_wait(epoll_.get(), events_.data(), static_cast<int>(events_.size()),
                        sys::poll_timeout(until));
  });
  return std::span(events_).first(static_cast<size_t>(sys::check(count, "wait for sockets")));
}

}  // namespace runwax::egress
