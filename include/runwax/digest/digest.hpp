#pragma once

#include <array>
#include <compare>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct evp_md_ctx_st;
struct evp_md_st;

// SHA-256 digests, by OpenSSL. For every program that deals with plans; `runwax` does not link it.
namespace runwax::digest {

// A SHA-256 digest, written `sha256:HEX`.
struct Digest {
  std::array<unsigned char, 32> bytes{};

  static std::optional<Digest> parse(std::string_view text);
  [[nodiscard]] std::string hex() const;
  [[nodiscard]] std::string text() const { return "sha256:" + hex(); }
  auto operator<=>(const Digest&) const = default;
};

class Hasher {
 public:
  Hasher() : Hasher(sha256()) {}
  // A shorter digest than SHA-256's is padded with zeros.
  explicit Hasher(const evp_md_st* algorithm);
  void update(std::string_view bytes);
  // Leaves the hasher ready for the next input.
  Digest finish();

 private:
  static const evp_md_st* sha256();

  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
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
