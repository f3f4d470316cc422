#include "runwax/egress/hello.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <memory>

#include "fuzz.hpp"
#include "runwax/sys/text.hpp"

// The input is the first bytes of a connection.
namespace runwax::fuzz {
namespace {

using egress::Opening;

constexpr size_t kRecordHeader = 5;

bool same_opening(const Opening& one, const Opening& other) {
  return one.kind == other.kind && one.server_name == other.server_name;
}

// The relay judges whatever has arrived, so no later byte may overturn a verdict.
void check_arrivals(std::string_view bytes, const Opening& whole) {
  for (size_t size = 0; size < bytes.size(); size += 1 + size / 4) {
    const Opening early = egress::read_opening(bytes.substr(0, size));
    require(early.kind == Opening::Kind::kIncomplete || same_opening(early, whole),
            "a verdict on the first bytes stands");
  }
}

std::string record_of(std::string_view content) {
  return std::string{22, 3, 1, static_cast<char>(content.size() >> 8),
                     static_cast<char>(content.size())}
      .append(content);
}

void check_splits(std::string_view records, const Opening& whole) {
  std::string message;
  while (records.size() > kRecordHeader) {
    const size_t size = static_cast<uint8_t>(records[3]) << 8 | static_cast<uint8_t>(records[4]);
    message += records.substr(kRecordHeader, size);
    records.remove_prefix(std::min(kRecordHeader + size, records.size()));
  }
  for (const size_t size : {size_t{1}, size_t{3}, 1 + std::hash<std::string>{}(message) % 200}) {
    std::string split;
    for (size_t at = 0; at < message.size(); at += size) {
      split += record_of(std::string_view(message).substr(at, size));
    }
    require(
        split.size() >= egress::kMaxHelloBytes || same_opening(egress::read_opening(split), whole),
        "a hello gives the same name however it is split into records");
  }
}

// Stops the handshake there.
int note_server_name(SSL* server, int* /*alert*/, void* /*unused*/) {
  if (const char* name = ::SSL_get_servername(server, TLSEXT_NAMETYPE_host_name)) {
    *static_cast<std::string*>(SSL_get_app_data(server)) = name;
  }
  return SSL_TLSEXT_ERR_ALERT_FATAL;
}

// What a real server, fed from memory, takes for the name.
std::string name_for_openssl(std::string_view bytes) {
  static SSL_CTX* const context = ::SSL_CTX_new(::TLS_server_method());
  SSL_CTX_set_tlsext_servername_callback(context, note_server_name);
  const std::unique_ptr<SSL, void (*)(SSL*)> server(::SSL_new(context), ::SSL_free);
  std::string name;
  SSL_set_app_data(server.get(), &name);
  ::SSL_set_bio(server.get(), ::BIO_new_mem_buf(bytes.data(), static_cast<int>(bytes.size())),
                ::BIO_new(::BIO_s_null()));
  ::SSL_accept(server.get());
  ::ERR_clear_error();
  return sys::lower_case(name);
}

}  // namespace

void fuzz_hello(std::string_view input) {
  const Opening whole = egress::read_opening(input);
  check_arrivals(input, whole);
  if (whole.kind == Opening::Kind::kHello) {
    check_splits(input.substr(0, whole.size), whole);
  }
  if (whole.kind == Opening::Kind::kHello || whole.kind == Opening::Kind::kNotTls) {
    const std::string name = name_for_openssl(input);
    if (!name.empty()) {
      reach("a name that OpenSSL finds too");
    }
    require(name.empty() || name == whole.server_name || name == whole.server_name + ".",
            "a server finds no other name in what the relay lets through", name);
  }
}

}  // namespace runwax::fuzz
