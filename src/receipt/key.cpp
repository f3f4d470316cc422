#include "runwax/receipt/key.hpp"

#include <nettle/eddsa.h>

#include "key_fault.hpp"
#include "p256.hpp"
#include "runwax/receipt/base64.hpp"
#include "runwax/site/pem.hpp"

namespace runwax::receipt {
namespace {

const unsigned char* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

constexpr std::string_view kPublicLabel = "PUBLIC KEY";
// With a named curve and an uncompressed point, so that a key has one text and one fingerprint.
constexpr std::string_view kP256DerPrefix{
    "\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07"
    "\x03\x42\x00\x04",
    27};

bool is_ed25519(std::string_view der) {
  return der.starts_with(kEd25519DerPrefix) &&
         der.size() == kEd25519DerPrefix.size() + kEd25519KeyBytes;
}

bool is_p256(std::string_view der) {
  return der.starts_with(kP256DerPrefix) &&
         der.size() == kP256DerPrefix.size() + (2 * p256::kNumberBytes);
}

std::string_view point_in(std::string_view der) {
  return der.substr(kP256DerPrefix.size());
}

}  // namespace

std::string read_pem(std::string_view name, std::string_view pem, std::string_view label,
                     std::string_view remedy) {
  std::vector<site::PemBlock> blocks = site::read_pem_blocks(pem);
  site::PemBlock first = blocks.empty() ? site::PemBlock{std::string(label)} : std::move(blocks[0]);
  if (first.label != label) {
    throw KeyFault(fmt::format(R"({} holds "{}", not "{}")", name, first.label, label), remedy);
  }
  if (!first.der) {
    throw KeyFault(fmt::format("{} is not a PEM file in UTF-8", name), remedy);
  }
  return std::move(*first.der);
}

std::string write_pem(std::string_view label, std::string_view der) {
  constexpr size_t kLineBytes = 64;
  const std::string base64 = to_base64(der);
  std::string lines;
  for (size_t start = 0; start < base64.size(); start += kLineBytes) {
    lines += base64.substr(start, kLineBytes) + "\n";
  }
  return fmt::format("-----BEGIN {0}-----\n{1}-----END {0}-----\n", label, lines);
}

std::optional<PublicKey> PublicKey::from_der(std::string der) {
  if (!is_ed25519(der) && !is_p256(der)) {
    return std::nullopt;
  }
  PublicKey key;
  key.der_ = std::move(der);
  return key;
}

PublicKey PublicKey::from_pem(std::string_view name, std::string_view pem) {
  constexpr std::string_view kRemedy = "use the signing.pub of the host that signs";
  const auto key = from_der(read_pem(name, pem, kPublicLabel, kRemedy));
  if (!key || (is_p256(key->der_) && !p256::is_on_curve(point_in(key->der_)))) {
    throw KeyFault(
        fmt::format("{} is not an Ed25519 key, nor an uncompressed ECDSA P-256 key", name),
        kRemedy);
  }
  return *key;
}

std::optional<PublicKey> PublicKey::parse(std::string_view text) {
  return from_der(from_base64(text).value_or(""));
}

std::string PublicKey::text() const {
  return to_base64(der_);
}

std::string PublicKey::pem() const {
  return write_pem(kPublicLabel, der_);
}

bool PublicKey::verifies(std::string_view message, std::string_view signature) const {
  if (is_p256(der_)) {
    return p256::verifies(point_in(der_), message, signature);
  }
  return is_ed25519(der_) && signature.size() == ED25519_SIGNATURE_SIZE &&
         ed25519_sha512_verify(unsigned_bytes(der_) + kEd25519DerPrefix.size(), message.size(),
                               unsigned_bytes(message), unsigned_bytes(signature)) == 1;
}

std::optional<std::string> PublicKey::accept(std::string_view message,
                                             std::string_view signature) const {
  if (verifies(message, signature)) {
    return std::string(signature);
  }
  const auto der = is_p256(der_) ? p256::der_of_bare(signature) : std::nullopt;
  return der && verifies(message, *der) ? der : std::nullopt;
}

}  // namespace runwax::receipt
