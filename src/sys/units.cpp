#include "runwax/sys/units.hpp"

#include <array>
#include <charconv>
#include <cmath>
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

// Whether `text` has a digit wherever `shape` has a 0, and the shape's character elsewhere.
bool has_shape(std::string_view text, std::string_view shape) {
  return std::equal(text.begin(), text.end(), shape.begin(), shape.end(), [](char is, char wanted) {
    return wanted == '0' ? is >= '0' && is <= '9' : is == wanted;
  });
}

int digits_at(std::string_view text, size_t start, size_t size = 2) {
  return parse_number<int>(text.substr(start, size)).value_or(0);
}

std::optional<std::chrono::minutes> parse_zone(std::string_view zone) {
  if (zone == "z") {
    return std::chrono::minutes(0);
  }
  if ((!has_shape(zone, "+00:00") && !has_shape(zone, "-00:00")) || digits_at(zone, 1) > 23 ||
      digits_at(zone, 4) > 59) {
    return std::nullopt;
  }
  const std::chrono::minutes offset((digits_at(zone, 1) * 60) + digits_at(zone, 4));
  return zone.starts_with('-') ? -offset : offset;
}

// Takes ".25" or nothing off the front.
std::chrono::nanoseconds take_fraction(std::string_view& text) {
  if (!has_shape(text.substr(0, 2), ".0")) {
    return {};
  }
  const size_t end = std::min(text.find_first_not_of("0123456789", 1), text.size());
  std::string digits(text.substr(1, end - 1));
  digits.resize(9, '0');
  text.remove_prefix(end);
  return std::chrono::nanoseconds(digits_at(digits, 0, 9));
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
  constexpr size_t kStampSize = 19;
  const std::string lowered = lower_case(trim(text));
  const std::string_view stamp = std::string_view(lowered).substr(0, kStampSize);
  std::string_view rest = std::string_view(lowered).substr(stamp.size());
  const chrono::nanoseconds fraction = take_fraction(rest);
  const auto zone = parse_zone(rest);
  if (!zone ||
      (!has_shape(stamp, "0000-00-00t00:00:00") && !has_shape(stamp, "0000-00-00 00:00:00"))) {
    fail("{} is not an RFC 3339 time with a zone (such as 2030-01-31T17:00:00Z)", quoted(text));
  }
  const int year = digits_at(stamp, 0, 4);
  const chrono::year_month_day date =
      chrono::year(year) / digits_at(stamp, 5) / digits_at(stamp, 8);
  const int hour = digits_at(stamp, 11);
  const int minute = digits_at(stamp, 14);
  const int second = digits_at(stamp, 17);
  if (!date.ok() || hour > 23 || minute > 59 || second > 60) {
    fail("{} names a day or a time that does not exist", quoted(text));
  }
  if (year < 1970 || year > 2200) {
    fail("{} is not in the years 1970 to 2200", quoted(text));
  }
  return chrono::sys_days(date) + chrono::hours(hour) + chrono::minutes(minute) +
         chrono::seconds(second) + fraction - *zone;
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
