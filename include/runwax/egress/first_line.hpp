#pragma once

#include <string_view>

// Tells HTTP from other protocols, in runwax-egress. Servers forgive far more than the standard, so
// whatever one might take for a request counts as HTTP, and is refused later if it is not proper.
namespace runwax::egress {

enum class FirstLine {
  kHttp,
  kOther,
  // Too soon to tell. These two may still become either of the above.
  kLikelyHttp,
  kLikelyOther,
};

FirstLine read_first_line(std::string_view bytes);

}  // namespace runwax::egress
