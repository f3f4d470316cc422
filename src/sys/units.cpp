#include "runwax/sys/units.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <ctime>
#include <optional>

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::sys {
namespace {

struct Unit {
  std::string_view spellings;  // the first is the one that we print
  uint64_t factor;
};

// Largest first. The policy's schema has each of these spellings, and stored policies may.
constexpr std::array<Unit, 9> kSizeUnits{{{"TiB t ti", uint64_t{1} << 40},
                                          {"TB", 1'000'000'000'000},
                                          {"GiB g gi", uint64_t{1} << 30},
                                          {"GB", 1'000'000'000},
                                          {"MiB m mi", uint64_t{1} << 20},
                                          {"MB", 1'000'000},
                                          {"KiB k ki", uint64_t{1} << 10},
                                          {"KB", 1'000},
                                          {"B byte bytes", 1}}};
constexpr std::array<Unit, 5> kDurationUnits{{{"d day days", 86'400'000},
                                              {"h hr hrs hour hours", 3'600'000},
                                              {"m min mins minute minutes", 60'000},
                                              {"s sec secs second seconds", 1'000},
                                              {"ms", 1}}};

// Both are exact in a double, and leave room for sums in nanoseconds.
constexpr uint64_t kLargestSize = uint64_t{1} << 50;
constexpr uint64_t kLongestDuration = uint64_t{36'500} * 86'400'000;
constexpr uint64_t kLargestCount = uint64_t{1} << 22;  // the kernel's PID_MAX_LIMIT

struct Term {
  double number = 0;
  std::string unit;
};

// Takes a number and the letters after it off the front.
std::optional<Term> take_term(std::string_view& text) {
  Term term;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), term.number);
  if (error != std::errc{} || text.starts_with('-') || !std::isfinite(term.number)) {
    return std::nullopt;
  }
  text = trim(text.substr(static_cast<size_t>(end - text.data())));
  // A no-break space counts as a stray space, which does not matter in a unit.
  for (const std::string_view space : {"\u00a0", "\u202f"}) {
    text.remove_prefix(text.starts_with(space) ? space.size() : 0);
  }
  const size_t letters = std::min(text.find_first_of("0123456789. "), text.size());
  term.unit = lower_case(text.substr(0, letters));
  text = trim(text.substr(letters));
  return term;
}

std::optional<double> scale(const Term& term, std::span<const Unit> units) {
  for (const Unit& unit : units) {
    const std::string spellings = lower_case(unit.spellings);
    if (contains(split(spellings, ' '), term.unit)) {
      return term.number * static_cast<double>(unit.factor);
    }
  }
  return std::nullopt;
}

uint64_t bounded(std::string_view text, double amount, uint64_t most, std::string_view most_text) {
  if (amount > static_cast<double>(most)) {
    fail("{} is more than the limit of {}", quoted(text), most_text);
  }
  return static_cast<uint64_t>(std::llround(amount));
}

// Takes ".25" or nothing off the front.
std::chrono::nanoseconds take_fraction(const char*& text) {
  const size_t size = *text == '.' ? std::strspn(text + 1, "0123456789") : 0;
  if (size == 0) {
    return {};
  }
  std::string digits(text + 1, size);
  digits.resize(9, '0');
  text += 1 + size;
  return std::chrono::nanoseconds(std::stoi(digits));
}

}  // namespace

uint64_t parse_size(std::string_view text) {
  std::string_view rest = trim(text);
  auto term = take_term(rest);
  if (term && term->unit.empty() && term->number == std::floor(term->number)) {
    term->unit = "b";
  }
  const auto bytes = term && rest.empty() ? scale(*term, kSizeUnits) : std::nullopt;
  if (!bytes) {
    fail("{} is not a size (such as 512MiB, 2G or 1.5 GB)", quoted(text));
  }
  return bounded(text, *bytes, kLargestSize, format_size(kLargestSize));
}

Duration parse_duration(std::string_view text) {
  std::string_view rest = trim(text);
  double total = 0;
  for (bool first = true; first || !rest.empty(); first = false) {
    auto term = take_term(rest);
    if (term && term->unit.empty() && first && rest.empty()) {
      term->unit = "s";
    }
    const auto part = term ? scale(*term, kDurationUnits) : std::nullopt;
    if (!part) {
      fail("{} is not a duration (such as 90s, 10m or 1.5h)", quoted(text));
    }
    total += *part;
  }
  return Duration(bounded(text, total, kLongestDuration, "100 years"));
}

uint64_t parse_count(std::string_view text) {
  std::string_view rest = trim(text);
  const auto term = take_term(rest);
  if (!term || !term->unit.empty() || !rest.empty() || term->number != std::floor(term->number)) {
    fail("{} is not a whole number (such as 512)", quoted(text));
  }
  return bounded(text, term->number, kLargestCount, std::to_string(kLargestCount));
}

Time parse_time(std::string_view text) {
  namespace chrono = std::chrono;
  std::string stamp = lower_case(trim(text));
  std::ranges::replace(stamp, ' ', 't');
  std::ranges::replace(stamp, 'z', 'Z');
  std::tm fields{};
  const char* rest = ::strptime(stamp.c_str(), "%Ft%T", &fields);
  const chrono::nanoseconds fraction = rest == nullptr ? Duration() : take_fraction(rest);
  if (rest == nullptr || ::strptime(rest, "%z", &fields) != stamp.c_str() + stamp.size() ||
      chrono::seconds(std::abs(fields.tm_gmtoff)) >= chrono::days(1)) {
    fail("{} is not an RFC 3339 time with a zone (such as 2030-01-31T17:00:00Z)", quoted(text));
  }
  const int year = 1900 + fields.tm_year;
  const chrono::year_month_day date = chrono::year(year) / (fields.tm_mon + 1) / fields.tm_mday;
  if (!date.ok() || year < 1970 || year > 2200) {
    fail("{} does not name a day of the years 1970 to 2200", quoted(text));
  }
  return chrono::sys_days(date) + chrono::hours(fields.tm_hour) + chrono::minutes(fields.tm_min) +
         chrono::seconds(fields.tm_sec - fields.tm_gmtoff) + fraction;
}

std::string format_size(uint64_t bytes) {
  for (const Unit& unit : kSizeUnits) {
    if (bytes != 0 && bytes % unit.factor == 0) {
      return fmt::format("{}{}", bytes / unit.factor, split(unit.spellings, ' ')[0]);
    }
  }
  return "0B";
}

std::string format_duration(Duration duration) {
  std::string text;
  auto left = static_cast<uint64_t>(duration.count());
  for (const Unit& unit : kDurationUnits) {
    if (left >= unit.factor) {
      text += fmt::format("{}{}", left / unit.factor, split(unit.spellings, ' ')[0]);
      left %= unit.factor;
    }
  }
  return text.empty() ? "0s" : text;
}

}  // namespace runwax::sys
