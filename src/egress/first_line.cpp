#include "runwax/egress/first_line.hpp"

#include <algorithm>
#include <utility>

#include "runwax/egress/http.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::egress {
namespace {

std::string_view without_leading_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kHttpBlanks), text.size()));
}

std::string_view take_word(std::string_view& line) {
  const size_t end = std::min(line.find_first_of(kHttpBlanks), line.size());
  return std::exchange(line, without_leading_blanks(line.substr(end))).substr(0, end);
}

bool has_http_version(std::string_view words) {
  while (!words.empty()) {
    if (sys::lower_case(take_word(words).substr(0, 5)) == "http/") {
      return true;
    }
  }
  return false;
}

}  // namespace

FirstLine read_first_line(std::string_view bytes) {
  const std::string_view text = without_leading_blanks(bytes.substr(0, kMaxHeadBytes));
  const size_t end = text.find_first_of(std::string_view("\n\0", 2));
  std::string_view line = text.substr(0, end);
  const std::string_view method = take_word(line);
  const std::string_view target = take_word(line);
  const bool is_path = target.starts_with('/');
  const bool is_url = target.find("://") != std::string_view::npos;
  // HTTP/0.9 has no version. RTSP and ICAP open with OPTIONS and a URL.
  if (has_http_version(line) ||
      (is_http_method(method) && (is_path || (is_url && method != "OPTIONS")))) {
    return FirstLine::kHttp;
  }
  if (end != std::string_view::npos) {
    return FirstLine::kOther;
  }
  if (bytes.size() >= kMaxHeadBytes) {
    const bool is_padded = target.empty() && method.size() < kMaxHeadBytes;
    return is_path || is_url || is_padded ? FirstLine::kHttp : FirstLine::kOther;
  }
  return method.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ-") == std::string_view::npos
             ? FirstLine::kLikelyHttp
             : FirstLine::kLikelyOther;
}

}  // namespace runwax::egress
