#pragma once

#include <string>
#include <string_view>

// The little of TLS that is sent in the clear, as runwax-egress reads it.
namespace runwax::egress {

inline constexpr size_t kMaxHelloBytes = size_t{32} << 10;
// A server's hello, up to the end of its random bytes.
inline constexpr size_t kServerHelloStart = 43;

// What the first bytes of a connection are.
struct Opening {
  enum class Kind { kIncomplete, kNotTls, kHello, kMalformed };

  Kind kind = Kind::kIncomplete;
  std::string server_name;  // of a hello that has one: in lower case, without a last dot
  size_t size = 0;          // of a hello's records
};

Opening read_opening(std::string_view bytes);

// What follows a hello.
struct TlsRecord {
  enum class Kind { kIncomplete, kNotTls, kHandshake, kOther };

  Kind kind = Kind::kIncomplete;
  size_t size = 0;  // of another record, which is then whole
};

TlsRecord read_record(std::string_view bytes);

// Whether a server's first bytes are a HelloRetryRequest, or too few to tell.
bool may_ask_for_second_hello(std::string_view answer);

}  // namespace runwax::egress
