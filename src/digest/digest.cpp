#include "runwax/digest/digest.hpp"

#include <nettle/base16.h>
#include <unistd.h>

#include "runwax/sys/error.hpp"

namespace runwax::digest {

std::optional<Digest> Digest::parse(std::string_view text) {
  constexpr std::string_view kPrefix = "sha256:";
  Digest digest;
  if (!text.starts_with(kPrefix) ||
      text.size() != kPrefix.size() + BASE16_ENCODE_LENGTH(digest.bytes.size())) {
    return std::nullopt;
  }
  text.remove_prefix(kPrefix.size());
  base16_decode_ctx decoder{};
  base16_decode_init(&decoder);
  size_t size = digest.bytes.size();
  // The decoder skips blanks, and then gives fewer bytes.
  if (base16_decode_update(&decoder, &size, digest.bytes.data(), text.size(), text.data()) != 1 ||
      size != digest.bytes.size()) {
    return std::nullopt;
  }
  return digest;
}

std::string Digest::hex() const {
  std::string digits(BASE16_ENCODE_LENGTH(bytes.size()), '\0');
  base16_encode_update(digits.data(), bytes.size(), bytes.data());
  return digits;
}

Hasher::Hasher(Algorithm algorithm) {
  if (algorithm == Algorithm::kSha1) {
    sha1_init(&context_.emplace<sha1_ctx>());
  } else {
    sha256_init(&context_.emplace<sha256_ctx>());
  }
}

void Hasher::update(std::string_view bytes) {
  if (bytes.empty()) {
    return;  // its pointer may be null
  }
  const auto* const data = reinterpret_cast<const uint8_t*>(bytes.data());
  if (auto* const sha1 = std::get_if<sha1_ctx>(&context_)) {
    sha1_update(sha1, bytes.size(), data);
  } else {
    sha256_update(&std::get<sha256_ctx>(context_), bytes.size(), data);
  }
}

Digest Hasher::finish() {
  Digest digest;
  if (auto* const sha1 = std::get_if<sha1_ctx>(&context_)) {
    sha1_digest(sha1, SHA1_DIGEST_SIZE, digest.bytes.data());
  } else {
    sha256_digest(&std::get<sha256_ctx>(context_), SHA256_DIGEST_SIZE, digest.bytes.data());
  }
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
