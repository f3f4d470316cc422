#pragma once

#include <string_view>

#include "runwax/digest/digest.hpp"

// What the supervisor and the receipt hook agree on.
namespace runwax::messages {

// In the state on the hook's stdin. No other runtime adds it.
inline constexpr std::string_view kExpectationKey = "runwax";
// Of a plan with `nested-sandbox`. The directory above it is covered.
inline constexpr const char* kSpareProcfs = "/dev/.nested/proc";

// Of the words, each ended by NUL, as the kernel keeps arguments and variables.
template <typename Words>
digest::Digest digest_words(const Words& words) {
  digest::Hasher hasher;
  for (const auto& word : words) {
    hasher.update(word);
    hasher.update(std::string(1, '\0'));
  }
  return hasher.finish();
}

}  // namespace runwax::messages
