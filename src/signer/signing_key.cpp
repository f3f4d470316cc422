#include "runwax/signer/signing_key.hpp"

#include <nettle/eddsa.h>
#include <unistd.h>

#include "runwax/site/pem.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"

namespace runwax::signer {
namespace {

constexpr std::string_view kPrivateLabel = "PRIVATE KEY";
// RFC 8410 leaves DER one way to write the key: a SEQUENCE with the version, the algorithm and the
// seed. Attributes may follow and, in the second version (RFC 5958), the public key.
constexpr std::string_view kSequenceOfKey = "\x30\x2e";
constexpr std::string_view kFirstVersion{"\x02\x01\x00", 3};
constexpr std::string_view kSecondVersion = "\x02\x01\x01";
constexpr std::string_view kBeforeSeed = "\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

const uint8_t* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

}  // namespace

SigningKey::SigningKey(std::string seed) : seed_(std::move(seed)), public_(ED25519_KEY_SIZE, '\0') {
  ed25519_sha512_public_key(reinterpret_cast<uint8_t*>(public_.data()), unsigned_bytes(seed_));
}

SigningKey SigningKey::generate() {
  std::string seed(ED25519_KEY_SIZE, '\0');
  sys::check(::getentropy(seed.data(), seed.size()), "make a key");
  return SigningKey(std::move(seed));
}

SigningKey SigningKey::read(std::string_view name, int fd) {
  constexpr std::string_view kRemedy =
      "it must be a key with no passphrase, as `openssl genpkey -algorithm ed25519` makes";
  const std::string pem =
      sys::with_context(name, [&] { return sys::read_all(fd, receipt::kMaxKeyFileBytes); });
  const std::string der = receipt::read_pem(name, pem, kPrivateLabel, kRemedy);
  std::string_view fields = site::inside_sequence(der).value_or("");
  const bool has_version = fields.starts_with(kFirstVersion) || fields.starts_with(kSecondVersion);
  fields.remove_prefix(has_version ? kFirstVersion.size() : fields.size());
  if (!fields.starts_with(kBeforeSeed) || fields.size() < kBeforeSeed.size() + ED25519_KEY_SIZE) {
    sys::fail("{} is not an Ed25519 key; {}", name, kRemedy);
  }
  return SigningKey(std::string(fields.substr(kBeforeSeed.size(), ED25519_KEY_SIZE)));
}

std::string SigningKey::pem() const {
  return receipt::write_pem(
      kPrivateLabel, std::string(kSequenceOfKey).append(kFirstVersion).append(kBeforeSeed) + seed_);
}

receipt::PublicKey SigningKey::public_key() const {
  return receipt::PublicKey::from_der(std::string(receipt::kEd25519DerPrefix).append(public_))
      .value_or(receipt::PublicKey());
}

std::string SigningKey::sign(std::string_view message) const {
  std::string signature(ED25519_SIGNATURE_SIZE, '\0');
  ed25519_sha512_sign(unsigned_bytes(public_), unsigned_bytes(seed_), message.size(),
                      unsigned_bytes(message), reinterpret_cast<uint8_t*>(signature.data()));
  return signature;
}

}  // namespace runwax::signer
