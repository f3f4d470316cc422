#include "runwax/policy/requests.hpp"

#include <algorithm>

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"
#include "wildcards.hpp"

namespace runwax::policy {
namespace {

using Segments = std::vector<std::string>;

constexpr std::string_view kAnyNumber = "**";
// HTTP's and WebDAV's. Any other word is more likely a slip, which would match nothing.
constexpr std::string_view kMethods =
    "GET HEAD POST PUT PATCH DELETE OPTIONS * QUERY TRACE PROPFIND PROPPATCH MKCOL COPY MOVE LOCK "
    "UNLOCK REPORT";

// "/a/" has the segments "a" and "".
Segments segments_of(std::string_view path) {
  Segments segments;
  while (!path.empty()) {
    path.remove_prefix(1);
    path.remove_prefix(segments.emplace_back(path.substr(0, path.find('/'))).size());
  }
  return segments;
}

std::optional<char> escape_at(std::string_view text, size_t place) {
  const auto byte = text[place] == '%' && place + 2 < text.size()
                        ? sys::parse_number<uint8_t>(text.substr(place + 1, 2), 16)
                        : std::nullopt;
  return byte ? std::optional(static_cast<char>(*byte)) : std::nullopt;
}

// A server that normalises Unicode turns these into dots and slashes.
bool has_lookalike(std::string_view segment) {
  constexpr std::array kLookalikes{"\u2024", "\u2025", "\ufe30", "\ufe52",
                                   "\ufe68", "\uff0e", "\uff0f", "\uff3c"};
  return std::ranges::any_of(
      kLookalikes, [&](const char* one) { return segment.find(one) != std::string_view::npos; });
}

// Some servers decode twice, cut a segment at ";", take "\" for "/", or drop dots and blanks at a
// segment's end. Behind a proxy that decodes, "?" and "#" end the path.
bool has_one_meaning(std::string_view segment, bool is_last) {
  for (size_t place = 0; place < segment.size(); ++place) {
    if (escape_at(segment, place)) {
      return false;
    }
  }
  const bool names_nothing =
      segment.substr(0, segment.find(';')).find_first_not_of(". ") == std::string_view::npos;
  return (!names_nothing || (is_last && segment.empty())) &&
         segment.find_first_of("\\?#") == std::string_view::npos &&
         sys::printable(segment) == segment && !has_lookalike(segment);
}

// What follows a ";" is a parameter to some servers, so the pattern must fit without it too.
bool segment_fits(std::string_view pattern, std::string_view segment) {
  const auto fits = [](std::string_view wanted, std::string_view text) {
    return wanted.empty() == text.empty() &&
           matches_wildcards(wanted, text, [](char one) { return one == '*'; }, std::equal_to());
  };
  return fits(pattern, segment) &&
         fits(pattern.substr(0, pattern.find(';')), segment.substr(0, segment.find(';')));
}

}  // namespace

std::optional<std::string> percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t place = 0; place < text.size(); ++place) {
    const auto escaped = escape_at(text, place);
    if (!escaped && text[place] == '%') {
      return std::nullopt;
    }
    decoded += escaped.value_or(text[place]);
    place += escaped ? 2 : 0;
  }
  return decoded;
}

std::optional<RequestPath> RequestPath::read(std::string_view path) {
  const auto decoded = percent_decoded(path);
  if (!path.starts_with('/') || !decoded) {
    return std::nullopt;
  }
  RequestPath read{{segments_of(*decoded)}};
  const Segments& split = read.readings.front();
  for (const std::string& segment : split) {
    if (!has_one_meaning(segment, &segment == &split.back())) {
      return std::nullopt;
    }
  }
  if (Segments whole = segments_of(path); whole.size() != split.size()) {
    for (std::string& segment : whole) {
      segment = percent_decoded(segment).value_or("");
    }
    read.readings.push_back(std::move(whole));
  }
  return read;
}

RequestPattern RequestPattern::parse(std::string_view text) {
  const std::string_view entry = sys::trim(text);
  const std::string_view word = entry.substr(0, entry.find_first_of(" \t"));
  const std::string_view path = sys::trim(entry.substr(word.size()));
  RequestPattern pattern;
  std::ranges::transform(word, std::back_inserter(pattern.method),
                         [](unsigned char letter) { return std::toupper(letter); });
  if (!path.starts_with('/') || path.find_first_of(" \t") != std::string_view::npos) {
    sys::fail(R"({} is not one method and one path (write such as "POST /v1/messages"))",
              sys::quoted(text));
  }
  if (const Segments known = sys::words(kMethods); !sys::contains(known, pattern.method)) {
    throw sys::Error(sys::describe_unknown("method", word, known));
  }
  if (path.find_first_of("{}") != std::string_view::npos) {
    sys::fail(R"({} has braces (write "*" for any one segment))", sys::quoted(text));
  }
  if (path.find('?') != std::string_view::npos) {
    sys::fail("{} has a query, and only the path is judged (leave it out)", sys::quoted(text));
  }
  const auto read = RequestPath::read(path);
  if (!read || sys::lower_case(path).find("%2a") != std::string::npos) {
    sys::fail(R"({} has a path that servers read in different ways, as with "..", "//" or "\")",
              sys::quoted(text));
  }
  pattern.segments = read->readings.back();
  if (std::ranges::any_of(pattern.segments, [](const std::string& segment) {
        return segment != kAnyNumber && segment.find(kAnyNumber) != std::string::npos;
      })) {
    sys::fail(R"({} has "**" inside a segment (write it alone between slashes))",
              sys::quoted(text));
  }
  return pattern;
}

std::string RequestPattern::text() const {
  std::string spelled = method + " ";
  for (const std::string& segment : segments) {
    spelled += '/';
    for (const char letter : segment) {
      const bool is_special = sys::contains(std::string_view("/% {}"), letter);
      spelled += is_special ? fmt::format("%{:02X}", int{letter}) : std::string(1, letter);
    }
  }
  return spelled;
}

// A pattern that spells an encoded slash out stands for both readings of it.
bool RequestPattern::matches(std::string_view request_method, const Segments& reading) const {
  const auto fits = [&](const Segments& wanted) {
    return matches_wildcards(
        wanted, reading, [](const std::string& one) { return one == kAnyNumber; }, segment_fits);
  };
  return (method == "*" || method == request_method) &&
         (fits(segments) || fits(segments_of("/" + sys::join(segments, "/"))));
}

bool is_allowed(const std::vector<RequestPattern>& patterns, std::string_view method,
                const RequestPath& path) {
  return std::ranges::all_of(path.readings, [&](const Segments& reading) {
    return std::ranges::any_of(
        patterns, [&](const RequestPattern& pattern) { return pattern.matches(method, reading); });
  });
}

}  // namespace runwax::policy
