#include "runwax/signer/signing_key.hpp"

#include <openssl/pem.h>
#include <openssl/x509.h>

#include <array>
#include <tuple>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"

// Keys go in and out as raw bytes, since setting up OpenSSL's general decoders takes milliseconds.
namespace runwax::signer {
namespace {

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

constexpr std::string_view kSeedDerPrefix = "\x04\x20";

const unsigned char* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

void require_openssl(bool succeeded, std::string_view action) {
  if (!succeeded) {
    sys::fail("{}: OpenSSL failed", action);
  }
}

EVP_PKEY* signing_key_from_der(std::string_view der) {
  const unsigned char* cursor = unsigned_bytes(der);
  const Owned<PKCS8_PRIV_KEY_INFO> info(
      d2i_PKCS8_PRIV_KEY_INFO(nullptr, &cursor, static_cast<long>(der.size())),
      PKCS8_PRIV_KEY_INFO_free);
  const ASN1_OBJECT* algorithm = nullptr;
  const unsigned char* bytes = nullptr;
  int size = 0;
  if (!info || PKCS8_pkey_get0(&algorithm, &bytes, &size, nullptr, info.get()) != 1 ||
      OBJ_obj2nid(algorithm) != NID_ED25519) {
    return nullptr;
  }
  std::string_view seed(reinterpret_cast<const char*>(bytes), static_cast<size_t>(size));
  if (!seed.starts_with(kSeedDerPrefix)) {
    return nullptr;
  }
  seed.remove_prefix(kSeedDerPrefix.size());
  return EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, unsigned_bytes(seed), seed.size());
}

}  // namespace

// With a key of zeros, since making one would set up the random generator too.
void warm_up() {
  const std::array<unsigned char, receipt::kEd25519KeyBytes> seed{};
  const SigningKey key(
      EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, seed.data(), seed.size()));
  require_openssl(key.key_ != nullptr, "load Ed25519");
  std::ignore = key.sign("");
}

SigningKey::SigningKey(evp_pkey_st* key) : key_(key, EVP_PKEY_free) {}

SigningKey SigningKey::generate() {
  SigningKey key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"));
  require_openssl(key.key_ != nullptr, "make a key");
  return key;
}

SigningKey SigningKey::read(std::string_view name, int fd) {
  constexpr std::string_view kRemedy =
      "it must be a key with no passphrase, as `openssl genpkey -algorithm ed25519` makes";
  const std::string pem =
      sys::with_context(name, [&] { return sys::read_all(fd, receipt::kMaxKeyFileBytes); });
  SigningKey key(signing_key_from_der(receipt::read_pem(name, pem, PEM_STRING_PKCS8INF, kRemedy)));
  if (!key.key_) {
    sys::fail("{} is not an Ed25519 key; {}", name, kRemedy);
  }
  return key;
}

std::string SigningKey::pem() const {
  const Owned<BIO> output(BIO_new(BIO_s_mem()), BIO_vfree);
  require_openssl(output && PEM_write_bio_PrivateKey(output.get(), key_.get(), nullptr, nullptr, 0,
                                                     nullptr, nullptr) == 1,
                  "write a key");
  char* text = nullptr;
  const long size = BIO_get_mem_data(output.get(), &text);
  return {text, static_cast<size_t>(size)};
}

receipt::PublicKey SigningKey::public_key() const {
  std::array<unsigned char, receipt::kEd25519KeyBytes> raw{};
  size_t size = raw.size();
  require_openssl(EVP_PKEY_get_raw_public_key(key_.get(), raw.data(), &size) == 1,
                  "derive the public key");
  return receipt::PublicKey::from_der(
             std::string(receipt::kEd25519DerPrefix).append(raw.begin(), raw.end()))
      .value_or(receipt::PublicKey());
}

std::string SigningKey::sign(std::string_view message) const {
  const Owned<EVP_MD_CTX> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  std::string signature(static_cast<size_t>(EVP_PKEY_get_size(key_.get())), '\0');
  size_t size = signature.size();
  require_openssl(
      context && EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key_.get()) == 1 &&
          EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                         unsigned_bytes(message), message.size()) == 1,
      "sign");
  return signature.substr(0, size);
}

}  // namespace runwax::signer
