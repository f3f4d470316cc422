#include "runwax/egress/hello.hpp"

#include <optional>

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::egress {
namespace {

// The numbers of RFC 8446.
constexpr size_t kRecordHeader = 5;
constexpr size_t kMessageHeader = 4;
constexpr size_t kVersionAndRandom = 34;
constexpr size_t kFirstRecordType = 20;
constexpr size_t kHandshakeRecord = 22;
constexpr size_t kLastRecordType = 24;
constexpr size_t kMajorVersion = 3;
constexpr size_t kClientHello = 1;
constexpr size_t kServerNameExtension = 0;
constexpr std::string_view kRetryRandom =
    "\xcf\x21\xad\x74\xe5\x9a\x61\x11\xbe\x1d\x8c\x02\x1e\x65\xb8\x91"
    "\xc2\xa2\x11\x16\x7a\xbb\x8c\x5e\x07\x9e\x09\xe2\xc8\xa8\x33\x9c";

void require_well_formed(bool holds) {
  if (!holds) {
    sys::fail("malformed TLS hello");
  }
}

// Takes fields off the front, and fails past the end.
struct Fields {
  std::string_view take(size_t size) {
    require_well_formed(size <= rest.size());
    return std::exchange(rest, rest.substr(size)).substr(0, size);
  }

  size_t number(size_t size) {
    size_t value = 0;
    for (const char byte : take(size)) {
      value = value << 8 | static_cast<uint8_t>(byte);
    }
    return value;
  }

  Fields vector(size_t length_size) { return {take(number(length_size))}; }

  std::string_view rest;
};

// Servers forgive more than the standard: an alert before the hello, a wrong version in the record,
// SSL 2's framing. Those count as TLS, and are then malformed. Nothing if it is too soon to tell.
std::optional<bool> looks_like_tls(std::string_view bytes) {
  const auto at = [&](size_t index) -> size_t { return static_cast<uint8_t>(bytes[index]); };
  if (bytes.empty()) {
    return std::nullopt;
  }
  const bool is_record = at(0) >= kFirstRecordType && at(0) <= kLastRecordType;
  const bool may_be_ssl2 = (at(0) & 0xf0) == 0x80;
  if (!is_record && !may_be_ssl2) {
    return false;
  }
  if (bytes.size() <= kRecordHeader) {
    return std::nullopt;
  }
  if (may_be_ssl2) {
    return at(2) == kClientHello && at(3) == kMajorVersion;
  }
  return at(1) == kMajorVersion || (at(0) == kHandshakeRecord && at(kRecordHeader) == kClientHello);
}

// A message may be spread over records. Nothing until it is whole. It must end where a record does,
// or a second hello could hide behind it.
std::optional<std::string> join_hello(Fields& records) {
  std::string message;
  while (records.rest.size() >= kRecordHeader) {
    require_well_formed(records.number(1) == kHandshakeRecord &&
                        records.number(2) >> 8 == kMajorVersion);
    const size_t size = records.number(2);
    require_well_formed(size > 0);
    const size_t size_with_record = message.size() + size;
    message += records.take(std::min(size, records.rest.size()));
    if (message.size() >= kMessageHeader) {
      Fields header{message};
      require_well_formed(header.number(1) == kClientHello);
      const size_t length = header.number(3);
      require_well_formed(length <= kMaxHelloBytes);
      if (header.rest.size() >= length) {
        require_well_formed(size_with_record == kMessageHeader + length);
        return std::string(header.take(length));
      }
    }
  }
  return std::nullopt;
}

// With two names, the server might choose the other.
std::string server_name_in(Fields hello) {
  hello.take(kVersionAndRandom);
  hello.vector(1);  // session id
  hello.vector(2);  // cipher suites
  hello.vector(1);  // compression methods
  Fields extensions = hello.rest.empty() ? Fields{} : hello.vector(2);
  require_well_formed(hello.rest.empty());
  std::string_view name;
  while (!extensions.rest.empty()) {
    const size_t type = extensions.number(2);
    Fields extension = extensions.vector(2);
    if (type == kServerNameExtension) {
      Fields names = extension.vector(2);
      require_well_formed(name.empty() && names.number(1) == 0);
      name = names.vector(2).rest;
      require_well_formed(!name.empty() && names.rest.empty() && extension.rest.empty());
    }
  }
  if (name.size() > 1 && name.ends_with('.')) {
    name.remove_suffix(1);
  }
  return sys::lower_case(name);
}

}  // namespace

Opening read_opening(std::string_view bytes) {
  const auto is_tls = looks_like_tls(bytes);
  if (is_tls != true) {
    return {is_tls ? Opening::Kind::kNotTls : Opening::Kind::kIncomplete};
  }
  try {
    const std::string_view bounded = bytes.substr(0, kMaxHelloBytes);
    Fields records{bounded};
    if (const auto hello = join_hello(records)) {
      return {Opening::Kind::kHello, server_name_in({*hello}),
              bounded.size() - records.rest.size()};
    }
    require_well_formed(bytes.size() < kMaxHelloBytes);
    return {Opening::Kind::kIncomplete};
  } catch (const sys::Error&) {
    return {Opening::Kind::kMalformed};
  }
}

TlsRecord read_record(std::string_view bytes) {
  Fields fields{bytes};
  const size_t type = fields.number(1);
  if (type < kFirstRecordType || type > kLastRecordType) {
    return {TlsRecord::Kind::kNotTls};
  }
  if (type == kHandshakeRecord) {
    return {TlsRecord::Kind::kHandshake};
  }
  if (bytes.size() < kRecordHeader) {
    return {};
  }
  fields.take(2);  // the version
  const size_t size = kRecordHeader + fields.number(2);
  return size <= bytes.size() ? TlsRecord{TlsRecord::Kind::kOther, size} : TlsRecord{};
}

bool may_ask_for_second_hello(std::string_view answer) {
  return answer.size() < kServerHelloStart ||
         answer.substr(0, kServerHelloStart).ends_with(kRetryRandom);
}

}  // namespace runwax::egress
