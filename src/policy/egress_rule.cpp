#include <arpa/inet.h>

#include <algorithm>
#include <array>

#include "runwax/policy/policy.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::policy {
namespace {

// In its one spelling, or nothing.
std::optional<std::string> normal_address(int family, const std::string& text) {
  in6_addr address{};
  std::array<char, INET6_ADDRSTRLEN> spelled{};
  if (::inet_pton(family, text.c_str(), &address) != 1) {
    return std::nullopt;
  }
  return ::inet_ntop(family, &address, spelled.data(), spelled.size());
}

bool read_egress_host(std::string host, EgressRule& rule) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (const auto address = bracketed ? normal_address(AF_INET6, host.substr(1, host.size() - 2))
                                     : normal_address(AF_INET, host)) {
    rule.kind = EgressRule::Kind::kAddress;
    rule.host = *address;
    return true;
  }
  if (host.starts_with("*.")) {
    rule.kind = EgressRule::Kind::kSuffix;
    host.erase(0, 2);
  }
  if (host.ends_with('.')) {
    host.pop_back();
  }
  rule.host = host;
  return is_host_name(host);
}

// The workload connects to the address itself, so its own loopback must be able to have it.
bool is_relayable(const std::string& address) {
  if (in_addr ipv4{}; ::inet_pton(AF_INET, address.c_str(), &ipv4) == 1) {
    const uint32_t number = ntohl(ipv4.s_addr);
    const bool is_name_server = address == "127.64.0.1";
    return number >> 24 != 0 && number >> 24 < 224 && !is_name_server;
  }
  in6_addr ipv6{};
  ::inet_pton(AF_INET6, address.c_str(), &ipv6);
  return !IN6_IS_ADDR_UNSPECIFIED(&ipv6) && !IN6_IS_ADDR_MULTICAST(&ipv6) &&
         !IN6_IS_ADDR_LINKLOCAL(&ipv6) && !IN6_IS_ADDR_V4MAPPED(&ipv6);
}

}  // namespace

bool is_host_name(std::string_view name) {
  const auto labels = sys::split(name, '.');
  const auto is_label = [](std::string_view label) {
    return label.size() <= 63 && !label.starts_with('-') && !label.ends_with('-') &&
           label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string::npos;
  };
  // A resolver would read a name such as 127.1 or 0x7f000001 as an address.
  in_addr address{};
  return name.size() <= 253 &&
         labels.size() == 1 + static_cast<size_t>(std::count(name.begin(), name.end(), '.')) &&
         std::all_of(labels.begin(), labels.end(), is_label) &&
         labels.back().find_first_not_of("0123456789") != std::string::npos &&
         ::inet_aton(std::string(name).c_str(), &address) == 0;
}

EgressRule EgressRule::parse(std::string_view text) {
  const std::string lowered = sys::lower_case(text);
  const auto parts = sys::split(lowered, ';');
  EgressRule rule;
  rule.may_be_private = parts.size() > 1;
  if (parts.size() > 2 || (rule.may_be_private && sys::trim(parts[1]) != "private")) {
    sys::fail("{} has an option other than \";private\"", sys::quoted(text));
  }
  const std::string_view place = parts.empty() ? "" : sys::trim(parts[0]);
  if (place.find('/') != std::string_view::npos) {
    sys::fail("{} is a URL or a network (write NAME:PORT, such as api.example.com:443)",
              sys::quoted(text));
  }
  const size_t colon = place.rfind(':');
  if (colon != std::string_view::npos) {
    rule.port = sys::parse_number<uint16_t>(place.substr(colon + 1)).value_or(0);
  }
  if (rule.port == 0) {
    sys::fail("{} has no port from 1 to 65535 (write NAME:PORT, such as api.example.com:443)",
              sys::quoted(text));
  }
  if (!read_egress_host(std::string(place.substr(0, colon)), rule)) {
    sys::fail("{} does not start with an ASCII name, *.SUFFIX, an IPv4 address or [an IPv6 one]",
              sys::quoted(text));
  }
  if (rule.kind == Kind::kAddress && !is_relayable(rule.host)) {
    sys::fail(
        "{} has an address that cannot be relayed: unspecified, multicast, reserved, the run's "
        "name server 127.64.0.1, or IPv6 that is link-local or maps IPv4",
        sys::quoted(text));
  }
  return rule;
}

std::string EgressRule::text() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return fmt::format("{}{}:{}{}", kind == Kind::kSuffix ? "*." : "", ipv6 ? "[" + host + "]" : host,
                     port, may_be_private ? ";private" : "");
}

bool EgressRule::covers(std::string_view name) const {
  if (kind != Kind::kSuffix) {
    return name == host;
  }
  return name.size() > host.size() && name.ends_with(host) &&
         name[name.size() - host.size() - 1] == '.';
}

Proxy Proxy::parse(std::string_view url) {
  constexpr std::string_view kScheme = "http://";
  const std::string lowered = sys::lower_case(sys::trim(url));
  std::string_view place = lowered;
  // The URL is not quoted, since it may hold a password.
  if (place.find('@') != std::string_view::npos) {
    sys::fail(R"(holds a login (put USER:PASSWORD into the file that "credentials" names))");
  }
  place.remove_prefix(place.starts_with(kScheme) ? kScheme.size() : 0);
  place.remove_suffix(place.ends_with('/') ? 1 : 0);
  const size_t colon = std::min(place.rfind(':'), place.size());
  const auto number = sys::parse_number<uint16_t>(place.substr(std::min(colon + 1, place.size())));
  EgressRule read;
  if (number.value_or(0) == 0 || !read_egress_host(std::string(place.substr(0, colon)), read) ||
      read.kind == EgressRule::Kind::kSuffix) {
    sys::fail("expected http://HOST:PORT");
  }
  return {.host = read.host, .port = *number};
}

}  // namespace runwax::policy
