#pragma once

#include <string>
#include <string_view>

#include "runwax/receipt/key.hpp"

// A private Ed25519 key. This runs in runwax-signer, which wipes all memory that it frees.
namespace runwax::signer {

class SigningKey {
 public:
  static SigningKey generate();
  // PKCS #8 in PEM, with no passphrase. `name` begins the message of a failure.
  static SigningKey read(std::string_view name, int fd);

  [[nodiscard]] std::string pem() const;
  [[nodiscard]] receipt::PublicKey public_key() const;
  [[nodiscard]] std::string sign(std::string_view message) const;

 private:
  explicit SigningKey(std::string seed);

  std::string seed_;
  std::string public_;
};

}  // namespace runwax::signer
