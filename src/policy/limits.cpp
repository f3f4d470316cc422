#include "runwax/policy/limits.hpp"

#include <array>

#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::policy {
namespace {

// Either `time` or `number` is set.
struct LimitField {
  std::string_view name;
  std::optional<sys::Duration> Limits::* time = nullptr;
  std::optional<uint64_t> Limits::* number = nullptr;

  [[nodiscard]] bool is_count() const { return number == &Limits::pids; }
};

constexpr std::array<LimitField, 7> kLimitFields{{{"wall", &Limits::wall},
                                                  {"idle", &Limits::idle},
                                                  {"cpu", &Limits::cpu},
                                                  {"memory", nullptr, &Limits::memory},
                                                  {"pids", nullptr, &Limits::pids},
                                                  {"disk", nullptr, &Limits::disk},
                                                  {"output", nullptr, &Limits::output}}};

const LimitField& limit_field(std::string_view name) {
  for (const LimitField& field : kLimitFields) {
    if (field.name == name) {
      return field;
    }
  }
  throw sys::Error(sys::describe_unknown("limit", name, limit_names()));
}

}  // namespace

const std::vector<std::string>& limit_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all;
    all.reserve(kLimitFields.size());
    for (const LimitField& field : kLimitFields) {
      all.emplace_back(field.name);
    }
    return all;
  }();
  return names;
}

void Limits::set(std::string_view name, std::string_view text) {
  const LimitField& field = limit_field(name);
  const bool none = sys::lower_case(sys::trim(text)) == "none";
  if (field.time != nullptr) {
    this->*field.time = none ? std::nullopt : std::optional(sys::parse_duration(text));
  } else if (none) {
    this->*field.number = std::nullopt;
  } else {
    this->*field.number = field.is_count() ? sys::parse_count(text) : sys::parse_size(text);
  }
  // Other tools read zero as "no limit", so it is ambiguous.
  if (amount(name) == 0) {
    sys::fail("a limit cannot be zero (for no limit, write \"none\")");
  }
}

std::optional<uint64_t> Limits::amount(std::string_view name) const {
  const LimitField& field = limit_field(name);
  if (field.time == nullptr) {
    return this->*field.number;
  }
  const auto& time = this->*field.time;
  return time ? std::optional<uint64_t>(time->count()) : std::nullopt;
}

std::string Limits::text(std::string_view name) const {
  const LimitField& field = limit_field(name);
  const auto value = amount(name);
  if (!value) {
    return "none";
  }
  if (field.time != nullptr) {
    return sys::format_duration(sys::Duration(*value));
  }
  return field.is_count() ? std::to_string(*value) : sys::format_size(*value);
}

json::Value Limits::to_json() const {
  json::Value all = json::object();
  for (const LimitField& field : kLimitFields) {
    all.set(field.name, field.time != nullptr ? seconds_json(this->*field.time)
                                              : json::Value(this->*field.number));
  }
  return all;
}

Limits Limits::from_json(const json::Node& saved) {
  Limits limits;
  for (const LimitField& field : kLimitFields) {
    const json::Node value = saved[field.name];
    limits.set(field.name, value ? value.value().text() : "none");
  }
  return limits;
}

json::Value seconds_json(const std::optional<sys::Duration>& duration) {
  if (!duration) {
    return {};
  }
  std::string digits = fmt::format("{}.{:03}", duration->count() / 1000, duration->count() % 1000);
  digits.erase(digits.find_last_not_of('0') + 1);
  if (digits.ends_with('.')) {
    digits.pop_back();
  }
  return json::Value(json::Kind::kNumber, digits);
}

}  // namespace runwax::policy
