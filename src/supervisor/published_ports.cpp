#include "published_ports.hpp"

#include "runwax/egress/address.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"

namespace runwax::supervisor {
namespace {

// Empty on failure, with errno set.
sys::Fd try_listen(const egress::Endpoint& place) {
  sys::Fd socket(::socket(place.address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;  // or the last run's closed connections would hold the port for a minute
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
      place.bind(socket.get()) < 0 || ::listen(socket.get(), SOMAXCONN) < 0) {
    const int cause = errno;
    socket.reset();
    errno = cause;
  }
  return socket;
}

[[noreturn]] void refuse_port(const plan::PublishedPort& port, int cause) {
  throw Refusal(
      code::kPortUnavailable,
      fmt::format(
          "port {} of the host's loopback {}", port.host,
          cause == EADDRINUSE ? "is taken" : "cannot be opened: " + sys::describe_errno(cause)),
      fmt::format("choose another with io.runwax.plan.publish=HOST:{}", port.run));
}

}  // namespace

// Both addresses, since "localhost" would otherwise lead some browsers to whoever has the other.
std::vector<std::pair<sys::Fd, uint16_t>> listen_on_host(
    std::span<const plan::PublishedPort> ports) {
  std::vector<std::pair<sys::Fd, uint16_t>> listeners;
  for (const plan::PublishedPort& port : ports) {
    for (const char* text : {"127.0.0.1", "::1"}) {
      const egress::Address address = egress::Address::parse(text).value();
      if (sys::Fd socket = try_listen({address, port.host})) {
        listeners.emplace_back(std::move(socket), port.run);
      } else if (address.is_ipv4() || (errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL)) {
        refuse_port(port, errno);
      }
    }
  }
  return listeners;
}

}  // namespace runwax::supervisor
