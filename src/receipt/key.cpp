#include "runwax/receipt/key.hpp"

#include <openssl/pem.h>

#include "runwax/receipt/base64.hpp"
#include "runwax/sys/error.hpp"

// Keys go in and out as raw bytes, since setting up OpenSSL's general decoders takes milliseconds.
namespace runwax::receipt {
namespace {

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

const unsigned char* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

std::string read_pem(std::string_view name, std::string_view pem, std::string_view label,
                     std::string_view remedy) {
  const Owned<BIO> input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_vfree);
  char* found_label = nullptr;
  char* header = nullptr;
  unsigned char* bytes = nullptr;
  long size = 0;
  if (!input || PEM_read_bio(input.get(), &found_label, &header, &bytes, &size) != 1) {
    sys::fail("{} is not a PEM file in UTF-8; {}", name, remedy);
  }
  const std::string found = found_label;
  std::string der(reinterpret_cast<const char*>(bytes), found == label ? size : 0);
  OPENSSL_free(found_label);
  OPENSSL_free(header);
  OPENSSL_clear_free(bytes, static_cast<size_t>(size));
  if (found != label) {
    sys::fail("{} holds \"{}\", not \"{}\"; {}", name, found, label, remedy);
  }
  return der;
}

std::optional<PublicKey> PublicKey::from_der(std::string der) {
  if (!der.starts_with(kEd25519DerPrefix) ||
      der.size() != kEd25519DerPrefix.size() + kEd25519KeyBytes) {
    return std::nullopt;
  }
  PublicKey key;
  key.der_ = std::move(der);
  return key;
}

PublicKey PublicKey::from_pem(std::string_view name, std::string_view pem) {
  constexpr std::string_view kRemedy = "use the signing.pub of the host that signs";
  const auto key = from_der(read_pem(name, pem, PEM_STRING_PUBLIC, kRemedy));
  if (!key) {
    sys::fail("{} is not an Ed25519 key; {}", name, kRemedy);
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
  return fmt::format("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n", text());
}

bool PublicKey::verifies(std::string_view message, std::string_view signature) const {
  const std::string raw = der_.substr(kEd25519DerPrefix.size());
  const Owned<EVP_PKEY> key(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, unsigned_bytes(raw), raw.size()),
      EVP_PKEY_free);
  const Owned<EVP_MD_CTX> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!key || !context ||
      EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, key.get()) != 1) {
    sys::fail("check a signature: OpenSSL failed");
  }
  return EVP_DigestVerify(context.get(), unsigned_bytes(signature), signature.size(),
                          unsigned_bytes(message), message.size()) == 1;
}

}  // namespace runwax::receipt
