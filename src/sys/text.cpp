#include "runwax/sys/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <locale>

namespace runwax::sys {
namespace {

bool steers_terminal(char32_t point) {
  return point < 0x20 || (point >= 0x7f && point < 0xa0) || point == 0x061c || point == 0x200e ||
         point == 0x200f || (point >= 0x2028 && point <= 0x202e) ||
         (point >= 0x2066 && point <= 0x2069);
}

// The size in bytes of the harmless character that starts `text`, or 0.
size_t printable_prefix(std::string_view text) {
  char32_t point = static_cast<unsigned char>(text[0]);
  if (point < 0x80) {
    return steers_terminal(point) ? 0 : 1;
  }
  using Utf8 = std::codecvt<char32_t, char, std::mbstate_t>;
  std::mbstate_t state{};
  const char* end = text.data();  // stays there if the bytes are no character
  char32_t* filled = nullptr;
  std::use_facet<Utf8>(std::locale::classic())
      .in(state, text.data(), text.data() + text.size(), end, &point, &point + 1, filled);
  const bool is_surrogate = point >= 0xd800 && point <= 0xdfff;  // older libraries decode these
  return is_surrogate || steers_terminal(point) ? 0 : static_cast<size_t>(end - text.data());
}

constexpr size_t kEscapeSize = 4;

// The byte that `text` starts with an escape of. Other ASCII is never escaped, so `\x2d` is text.
std::optional<char> escaped_byte(std::string_view text) {
  const auto byte = text.size() >= kEscapeSize && text.starts_with("\\x")
                        ? parse_number<unsigned char>(text.substr(2, 2), 16)
                        : std::nullopt;
  if (!byte || (*byte >= ' ' && *byte <= '~' && *byte != '\\')) {
    return std::nullopt;
  }
  return static_cast<char>(*byte);
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) {
      parts.push_back(text.substr(0, end));
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) {
    return {};
  }
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string joined;
  for (const std::string& part : parts) {
    if (&part != parts.data()) {
      joined += separator;
    }
    joined += part;
  }
  return joined;
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return lowered;
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::optional<std::string_view> find_field(std::string_view lines, std::string_view key) {
  for (const std::string_view line : split(lines, '\n')) {
    if (line.size() > key.size() && line.starts_with(key) &&
        contains(std::string_view(": \t"), line[key.size()])) {
      return trim(line.substr(key.size() + 1));
    }
  }
  return std::nullopt;
}

std::string printable(std::string_view text) {
  const auto is_plain = [](char letter) { return letter >= ' ' && letter <= '~'; };
  std::string safe(text.begin(), std::ranges::find_if_not(text, is_plain));
  text.remove_prefix(safe.size());
  while (!text.empty()) {
    const size_t size = printable_prefix(text);
    if (size == 0) {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    safe += text.substr(0, size);
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return safe;
}

std::string escape(std::string_view text) {
  std::string marked;
  for (; !text.empty(); text.remove_prefix(1)) {
    marked += escaped_byte(text) ? "\\x5c" : text.substr(0, 1);
  }
  return printable(marked);
}

std::string unescape(std::string_view text) {
  std::string restored;
  while (!text.empty()) {
    const std::optional<char> byte = escaped_byte(text);
    restored += byte.value_or(text[0]);
    text.remove_prefix(byte ? kEscapeSize : 1);
  }
  return restored;
}

}  // namespace runwax::sys
