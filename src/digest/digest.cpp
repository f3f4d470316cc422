#include "runwax/digest/digest.hpp"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <unistd.h>

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::digest {
namespace {

void require_hashed(int result) {
  if (result != 1) {
    sys::fail("compute a digest: OpenSSL failed");
  }
}

}  // namespace

std::optional<Digest> Digest::parse(std::string_view text) {
  constexpr std::string_view kPrefix = "sha256:";
  Digest digest;
  size_t size = 0;
  if (!text.starts_with(kPrefix) || text.size() != kPrefix.size() + 2 * digest.bytes.size() ||
      OPENSSL_hexstr2buf_ex(digest.bytes.data(), digest.bytes.size(), &size,
                            std::string(text.substr(kPrefix.size())).c_str(), '\0') != 1 ||
      size != digest.bytes.size()) {
    return std::nullopt;
  }
  return digest;
}

std::string Digest::hex() const {
  std::array<char, 65> digits{};
  require_hashed(OPENSSL_buf2hexstr_ex(digits.data(), digits.size(), nullptr, bytes.data(),
                                       bytes.size(), '\0'));
  return sys::lower_case(digits.data());
}

// Fetched once: otherwise OpenSSL looks the algorithm up for every digest.
const EVP_MD* Hasher::sha256() {
  static const EVP_MD* const fetched = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  return fetched;
}

Hasher::Hasher(const EVP_MD* algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  require_hashed(context_ ? EVP_DigestInit_ex(context_.get(), algorithm, nullptr) : 0);
}

void Hasher::update(std::string_view bytes) {
  require_hashed(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
}

Digest Hasher::finish() {
  Digest digest;
  require_hashed(EVP_DigestFinal_ex(context_.get(), digest.bytes.data(), nullptr));
  require_hashed(EVP_DigestInit_ex(context_.get(), nullptr, nullptr));
  return digest;
}

Digest of_bytes(std::string_view bytes) {
  Hasher hasher;
  hasher.update(bytes);
  return hasher.finish();
}

Digest of_file(int fd) {
  Hasher hasher;
  std::string buffer(size_t{64} << 10, '\0');
  while (const ssize_t count = sys::check(
             sys::retry([&] { return ::read(fd, buffer.data(), buffer.size()); }), "read")) {
    hasher.update({buffer.data(), static_cast<size_t>(count)});
  }
  return hasher.finish();
}

}  // namespace runwax::digest
