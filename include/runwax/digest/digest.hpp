#pragma once

#include <nettle/sha1.h>
#include <nettle/sha2.h>

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

// SHA-256 digests, by Nettle. For every program that deals with plans; `runwax` does not link it.
namespace runwax::digest {

// A SHA-256 digest, written `sha256:HEX`.
struct Digest {
  std::array<unsigned char, 32> bytes{};

  static std::optional<Digest> parse(std::string_view text);
  [[nodiscard]] std::string hex() const;
  [[nodiscard]] std::string text() const { return "sha256:" + hex(); }
  auto operator<=>(const Digest&) const = default;
};

// SHA-1 is for git's ids alone. Its digest is padded with zeros.
enum class Algorithm : bool { kSha256, kSha1 };

class Hasher {
 public:
  explicit Hasher(Algorithm algorithm = Algorithm::kSha256);
  void update(std::string_view bytes);
  // Leaves the hasher ready for the next input.
  Digest finish();

 private:
  std::variant<sha256_ctx, sha1_ctx> context_;
};

Digest of_bytes(std::string_view bytes);
// Of all that is left to read.
Digest of_file(int fd);

// Each ended by NUL, as the kernel keeps arguments and variables.
template <typename Words>
Digest of_words(const Words& words) {
  Hasher hasher;
  for (const auto& word : words) {
    hasher.update(word);
    hasher.update(std::string(1, '\0'));
  }
  return hasher.finish();
}

}  // namespace runwax::digest
