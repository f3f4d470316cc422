#pragma once

#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

// IP addresses, and which of them are private. For runwax-egress.
namespace runwax::egress {

// IPv4 addresses are kept mapped into IPv6, so that no address has two forms.
struct Address {
  static std::optional<Address> parse(const std::string& text);
  static Address from_ipv4(uint32_t number);

  [[nodiscard]] bool is_ipv4() const;
  [[nodiscard]] int family() const { return is_ipv4() ? AF_INET : AF_INET6; }
  // The last 32 bits.
  [[nodiscard]] uint32_t ipv4() const;
  // Four or sixteen, as a packet has them.
  [[nodiscard]] std::span<const uint8_t> wire_bytes() const;
  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool is_loopback() const;
  // Anything but a host on the internet: loopback, link-local, private, shared, multicast and
  // reserved addresses, also inside an IPv6 address that a gateway would translate.
  [[nodiscard]] bool is_private() const;

  auto operator<=>(const Address&) const = default;

  std::array<uint8_t, 16> bytes{};
};

struct Endpoint {
  static Endpoint from_socket_address(const sockaddr* raw);

  // As a URL has it, with brackets around IPv6.
  [[nodiscard]] std::string text() const;
  // Each gives what the system call does.
  [[nodiscard]] int bind(int socket) const;
  [[nodiscard]] int connect(int socket) const;

  Address address;
  uint16_t port = 0;
};

}  // namespace runwax::egress
