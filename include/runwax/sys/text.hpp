#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Splitting, trimming and escaping text. For any process.
namespace runwax::sys {

// The parts between separators; empty parts are left out.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string_view trim(std::string_view text);
std::string join(std::span<const std::string> parts, std::string_view separator);
std::string lower_case(std::string_view text);
// UTF-8's, which editors on Windows put first.
std::string_view without_byte_order_mark(std::string_view text);
// Such as "1 file" and "3 files".
std::string counted(uint64_t count, std::string_view noun);

// Nothing unless the whole text is one number that fits.
template <typename Number>
std::optional<Number> parse_number(std::string_view text, int base = 10) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (error != std::errc{} || end != text.data() + text.size()) {
    return std::nullopt;
  }
  return number;
}

// The rest of the line that starts with `key` and a colon or a blank, as in /proc/PID/status.
std::optional<std::string_view> find_field(std::string_view lines, std::string_view key);

// Valid UTF-8 on one line that cannot steer a terminal: control characters, marks that reorder
// text and stray bytes become \xHH.
std::string printable(std::string_view text);
// As `printable`, for text that a program reads back: a backslash that would look like the start of
// an escape becomes one too.
std::string escape(std::string_view text);
std::string unescape(std::string_view text);

template <typename Range, typename Item>
bool contains(const Range& range, const Item& item) {
  for (const auto& candidate : range) {
    if (candidate == item) {
      return true;
    }
  }
  return false;
}

}  // namespace runwax::sys
