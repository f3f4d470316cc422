#include "runwax/egress/allowed_host.hpp"

#include "runwax/egress/address.hpp"
#include "runwax/egress/ledger.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::egress {
namespace {

// In lower case, and without its port, brackets or last dot. Nothing unless it is a name or an
// address, since servers differ in what they make of the rest.
std::optional<std::string> host_in(std::string_view authority) {
  if (const size_t colon = authority.find_last_not_of("0123456789");
      colon != std::string_view::npos && authority[colon] == ':') {
    authority = authority.substr(0, colon);
  }
  const bool has_brackets = authority.starts_with('[') && authority.ends_with(']');
  if (has_brackets) {
    authority = authority.substr(1, authority.size() - 2);
  } else if (authority.ends_with('.')) {
    authority.remove_suffix(1);
  }
  const std::string host = sys::lower_case(authority);
  const bool is_plain =
      host.find('\0') == std::string::npos && has_brackets == (host.find(':') != std::string::npos);
  return is_plain && (Address::parse(host) || policy::is_host_name(host)) ? std::optional(host)
                                                                          : std::nullopt;
}

// A client that is told to connect to 0.0.0.0 reaches loopback too.
bool means_loopback(const std::string& host) {
  const auto address = Address::parse(host);
  return host == "localhost" || host == "0.0.0.0" || (address && address->is_loopback());
}

}  // namespace

AllowedHost::AllowedHost(std::string name) : name_(std::move(name)) {}

// A server that is not told a name gives its default site, which may be another. But who allows an
// address, or loopback, means that site, and clients often name none there.
bool AllowedHost::is_called(const std::string& host) const {
  if (host == name_) {
    return true;
  }
  if (means_loopback(name_)) {
    return host.empty() || means_loopback(host);
  }
  const auto address = Address::parse(name_);
  return address && (host.empty() || Address::parse(host) == address);
}

void AllowedHost::require_host(const std::string& host, std::string_view why) const {
  if (host.find('\0') != std::string::npos || !is_called(host)) {
    throw Objection{host.empty() ? name_ : host, why};
  }
}

void AllowedHost::require_authority(std::string_view authority) const {
  const auto host = authority.empty() ? std::string() : host_in(authority);
  if (!host || !is_called(*host)) {
    refuse_authority(authority);
  }
}

void AllowedHost::refuse_authority(std::string_view authority) const {
  throw Objection{host_in(authority).value_or(name_), reason::kHost};
}

void AllowedHost::require_readable(bool holds) const {
  if (!holds) {
    throw Objection{name_, reason::kMalformed};
  }
}

}  // namespace runwax::egress
