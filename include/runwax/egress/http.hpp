#pragma once

#include <memory>
#include <string_view>

#include "runwax/egress/allowed_host.hpp"

// Readers of HTTP without TLS, which see that each request asks for the connection's site. They are
// a library of their own, so that runwax-egress alone has Boost.Beast and nghttp2.
namespace runwax::egress {

inline constexpr size_t kMaxHeadBytes = size_t{64} << 10;
// What servers may pass over, before a request and between the words of its first line.
inline constexpr std::string_view kHttpBlanks = " \t\r\n\v\f";
inline constexpr std::string_view kHttp2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

class RequestReader {
 public:
  RequestReader() = default;
  RequestReader(const RequestReader&) = delete;
  RequestReader& operator=(const RequestReader&) = delete;
  virtual ~RequestReader() = default;

  // How many of the first bytes may go out, or 0 until more have come. The next call gets those
  // that follow. Throws an Objection.
  virtual size_t read(std::string_view bytes) = 0;
  // Whether a request has just ended that asked to go on in another protocol.
  [[nodiscard]] virtual bool has_asked_to_upgrade() const { return false; }
};

// Each keeps a reference to `site`.
std::unique_ptr<RequestReader> make_http1_reader(const AllowedHost& allowed);
// It starts after the preface.
std::unique_ptr<RequestReader> make_http2_reader(const AllowedHost& allowed);

bool is_http_method(std::string_view word);

}  // namespace runwax::egress
