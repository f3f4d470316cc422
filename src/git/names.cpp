#include "runwax/git/names.hpp"

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::git {
namespace {

constexpr std::string_view kEscaped = "\a\b\t\n\v\f\r\"\\";
constexpr std::string_view kEscapeLetters = "abtnvfr\"\\";

}  // namespace

BlobHasher::BlobHasher(uint64_t content_size, size_t id_size)
    : hasher_(algorithm_of(id_size)), id_size_(id_size) {
  update(fmt::format("blob {}{}", content_size, '\0'));
}

std::string quote_name(std::string_view name) {
  std::string quoted;
  for (const char letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    if (const size_t escape = kEscaped.find(letter); escape != std::string_view::npos) {
      quoted += {'\\', kEscapeLetters[escape]};
    } else if (byte < ' ' || byte > '~') {
      quoted += fmt::format("\\{:03o}", byte);
    } else {
      quoted += letter;
    }
  }
  // git cannot tell the two names of a header apart if a directory's name ends in a blank.
  const bool is_plain = quoted.size() == name.size() && name.find(" /") == std::string_view::npos;
  return is_plain ? quoted : '"' + quoted + '"';
}

std::string take_quoted_name(std::string_view& text) {
  std::string name;
  for (size_t at = 1; at < text.size(); ++at) {
    if (text[at] == '"') {
      text.remove_prefix(at + 1);
      return name;
    }
    if (text[at] != '\\' || at + 1 == text.size()) {
      name += text[at];
    } else if (const size_t escape = kEscapeLetters.find(text[++at]); escape != std::string::npos) {
      name += kEscaped[escape];
    } else if (const auto byte = sys::parse_number<unsigned char>(text.substr(at, 3), 8)) {
      name += static_cast<char>(*byte);
      at += 2;
    } else {
      break;
    }
  }
  sys::fail("read the patch: a damaged file name");
}

}  // namespace runwax::git
