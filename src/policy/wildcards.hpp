#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

// Matches a sequence, of letters or of a path's parts, against a pattern with wildcards that stand
// for any number of them. For any process that reads the policy.
namespace runwax::policy {

// Going back to the last wildcard alone is enough, so the cost is at most the product of the sizes.
template <typename Pattern, typename Text, typename IsWildcard, typename Fits>
bool matches_wildcards(const Pattern& pattern, const Text& text, const IsWildcard& is_wildcard,
                       const Fits& fits) {
  size_t wanted = 0;
  std::optional<std::pair<size_t, size_t>> retry;
  for (size_t place = 0; place < text.size();) {
    if (wanted < pattern.size() && is_wildcard(pattern[wanted])) {
      retry = {++wanted, place};
    } else if (wanted < pattern.size() && fits(pattern[wanted], text[place])) {
      ++wanted;
      ++place;
    } else if (retry) {
      wanted = retry->first;
      place = ++retry->second;
    } else {
      return false;
    }
  }
  return std::all_of(pattern.begin() + static_cast<ptrdiff_t>(wanted), pattern.end(), is_wildcard);
}

}  // namespace runwax::policy
