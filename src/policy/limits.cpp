#include "runwax/policy/limits.hpp"

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::policy {

using Unit = LimitRow::Unit;

std::vector<std::string> limit_names() {
  std::vector<std::string> names;
  for (const LimitRow& row : kLimits) {
    names.emplace_back(row.name);
  }
  return names;
}

Limit parse_limit_name(std::string_view name) {
  const auto* row = std::ranges::find(kLimits, name, &LimitRow::name);
  if (row == kLimits.end()) {
    throw sys::Error(sys::describe_unknown("limit", name, limit_names()));
  }
  return *row;
}

std::optional<sys::Duration> Amounts::time(Limit limit) const {
  return (*this)[limit] ? std::optional(sys::Duration(*(*this)[limit])) : std::nullopt;
}

Limits Limits::standard() {
  Limits limits;
  for (const LimitRow& row : kLimits) {
    limits[row] = row.standard;
  }
  return limits;
}

void Limits::set(Limit limit, std::string_view text) {
  std::optional<uint64_t>& amount = (*this)[limit];
  if (sys::lower_case(sys::trim(text)) == "none") {
    amount.reset();
  } else if (limit.row->unit == Unit::kMilliseconds) {
    amount = sys::parse_duration(text).count();
  } else {
    amount = limit.row->unit == Unit::kCount ? sys::parse_count(text) : sys::parse_size(text);
  }
  // Other tools read zero as "no limit", so it is ambiguous.
  if (amount == 0) {
    sys::fail("a limit cannot be zero (for no limit, write \"none\")");
  }
}

std::string Limits::text(Limit limit) const {
  const std::optional<uint64_t>& amount = (*this)[limit];
  if (!amount) {
    return "none";
  }
  if (limit.row->unit == Unit::kMilliseconds) {
    return sys::format_duration(sys::Duration(*amount));
  }
  return limit.row->unit == Unit::kCount ? std::to_string(*amount) : sys::format_size(*amount);
}

json::Value Limits::to_json() const {
  json::Value all = json::object();
  for (const LimitRow& row : kLimits) {
    if ((*this)[row] && row.unit == Unit::kMilliseconds) {
      all.set(row.name, Seconds{*time(row)}.to_json());
    } else if ((*this)[row] || &row < kLimits.data() + kLimitsInEveryDigest) {
      all.set(row.name, (*this)[row]);
    }
  }
  return all;
}

Limits Limits::from_json(const json::Node& stored) {
  Limits limits;
  for (const LimitRow& row : kLimits) {
    limits.set(row, stored[row.name] ? stored[row.name].value().text() : "none");
  }
  return limits;
}

json::Value Usage::to_json() const {
  json::Value all = json::object();
  for (const LimitRow& row : kLimits) {
    if (!row.usage_key.empty()) {
      all.set(row.usage_key, (*this)[row]);
    }
  }
  return all;
}

Usage Usage::from_json(const json::Node& stored) {
  Usage usage;
  for (const LimitRow& row : kLimits) {
    usage[row] = stored[row.usage_key].optional_number<uint64_t>();
  }
  return usage;
}

json::Value Lowered::to_json() const {
  json::Value all = json::object();
  for (const LimitRow& row : kLimits) {
    if ((*this)[row]) {
      all.set(row.name, (*this)[row]);
    }
  }
  return all;
}

Lowered Lowered::from_json(const json::Node& stored) {
  Lowered lowered;
  for (const LimitRow& row : kLimits) {
    lowered[row] = stored[row.name].optional_number<uint64_t>();
  }
  return lowered;
}

json::Value Seconds::to_json() const {
  std::string digits = fmt::format("{}.{:03}", length.count() / 1000, length.count() % 1000);
  digits.erase(digits.find_last_not_of('0') + 1);
  if (digits.ends_with('.')) {
    digits.pop_back();
  }
  return json::Value(json::Kind::kNumber, digits);
}

Seconds Seconds::from_json(const json::Node& stored) {
  return {sys::parse_duration(stored.value().text())};
}

}  // namespace runwax::policy
