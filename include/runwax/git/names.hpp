#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runwax/digest/digest.hpp"

// How git writes the names of files and of blobs. For `runwax-plan`.
namespace runwax::git {

// In hex digits.
inline constexpr size_t kSha1IdSize = 40;
inline constexpr size_t kSha256IdSize = 64;

inline digest::Algorithm algorithm_of(size_t id_size) {
  return id_size == kSha1IdSize ? digest::Algorithm::kSha1 : digest::Algorithm::kSha256;
}

class BlobHasher {
 public:
  BlobHasher(uint64_t content_size, size_t id_size);

  void update(std::string_view bytes) { hasher_.update(bytes); }
  std::string finish() { return hasher_.finish().hex().substr(0, id_size_); }

 private:
  digest::Hasher hasher_;
  size_t id_size_;
};

// In double quotes, with C's escapes, if it holds anything but plain ASCII.
std::string quote_name(std::string_view name);
// Takes one quoted name off the front.
std::string take_quoted_name(std::string_view& text);

}  // namespace runwax::git
