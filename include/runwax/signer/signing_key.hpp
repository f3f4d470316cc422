#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "runwax/receipt/key.hpp"

struct evp_pkey_st;

// A private Ed25519 key. This runs in runwax-signer, which wipes all memory that it frees.
namespace runwax::signer {

// Has OpenSSL set itself up, which takes longer than any request.
void warm_up();

class SigningKey {
 public:
  static SigningKey generate();
  // PKCS #8 in PEM, with no passphrase. `name` begins the message of a failure.
  static SigningKey read(std::string_view name, int fd);

  [[nodiscard]] std::string pem() const;
  [[nodiscard]] receipt::PublicKey public_key() const;
  [[nodiscard]] std::string sign(std::string_view message) const;

 private:
  friend void warm_up();
  explicit SigningKey(evp_pkey_st* key);

  std::unique_ptr<evp_pkey_st, void (*)(evp_pkey_st*)> key_;
};

}  // namespace runwax::signer
