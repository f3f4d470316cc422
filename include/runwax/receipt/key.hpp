#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runwax/digest/digest.hpp"

// Public keys, for any process. Their algorithm, Ed25519 or ECDSA P-256 with SHA-256, shows in no
// other module but the signer. In each parser `name` begins the message of a failure.
namespace runwax::receipt {

inline constexpr size_t kMaxKeyFileBytes = size_t{64} << 10;

// The DER of the first block, which must have this label.
std::string read_pem(std::string_view name, std::string_view pem, std::string_view label,
                     std::string_view remedy);
std::string write_pem(std::string_view label, std::string_view der);

class PublicKey {
 public:
  static std::optional<PublicKey> from_der(std::string der);
  static PublicKey from_pem(std::string_view name, std::string_view pem);
  // Text is a PEM file's base64 on one line, which is how receipts name a key.
  static std::optional<PublicKey> parse(std::string_view text);

  [[nodiscard]] std::string pem() const;
  [[nodiscard]] std::string text() const;
  // Of the key in DER.
  [[nodiscard]] digest::Digest fingerprint() const { return digest::of_bytes(der_); }
  // An ECDSA signature is in DER. Anyone can turn one into a second that verifies too, so a
  // digest that covers signatures may prove bytes unchanged, but not tell two receipts apart.
  [[nodiscard]] bool verifies(std::string_view message, std::string_view signature) const;
  // The form that `verifies` and cosign take, of one that may also be ECDSA's bare r and s. Nothing
  // if it is not this key's signature of the message.
  [[nodiscard]] std::optional<std::string> accept(std::string_view message,
                                                  std::string_view signature) const;
  bool operator==(const PublicKey&) const = default;

 private:
  std::string der_;
};

// RFC 8410 leaves DER one way to write an Ed25519 key. Its own bytes follow.
inline constexpr std::string_view kEd25519DerPrefix{
    "\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00", 12};
inline constexpr size_t kEd25519KeyBytes = 32;

}  // namespace runwax::receipt
