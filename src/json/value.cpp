#include "runwax/json/value.hpp"

#include <algorithm>

namespace runwax::json {

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

const Value* Value::find(std::string_view key) const {
  const auto found = std::find(keys_.begin(), keys_.end(), key);
  return found == keys_.end() ? nullptr : &items_[static_cast<size_t>(found - keys_.begin())];
}

const Value& Value::operator[](std::string_view key) const {
  static const Value missing;
  const Value* found = find(key);
  return found == nullptr ? missing : *found;
}

void Value::reserve(size_t count) {
  items_.reserve(count);
  keys_.reserve(kind_ == Kind::kObject ? count : 0);
}

Value& Value::push(Value item) {
  return items_.emplace_back(std::move(item));
}

Value& Value::set(std::string_view key, Value item) {
  if (const Value* found = find(key)) {
    return items_[static_cast<size_t>(found - items_.data())] = std::move(item);
  }
  return add(std::string(key), std::move(item));
}

Value& Value::add(std::string key, Value item) {
  keys_.push_back(std::move(key));
  return items_.emplace_back(std::move(item));
}

Value Value::take(std::string_view key) {
  const Value* found = find(key);
  return found == nullptr ? Value()
                          : std::exchange(items_[static_cast<size_t>(found - items_.data())], {});
}

bool Value::operator==(const Value& other) const {
  return kind_ == other.kind_ && text_ == other.text_ && keys_ == other.keys_ &&
         items_ == other.items_;
}

Value object(std::initializer_list<std::pair<std::string_view, Value>> members) {
  Value result(Kind::kObject);
  result.reserve(members.size());
  for (const auto& [key, item] : members) {
    result.add(std::string(key), item);
  }
  return result;
}

Value array(std::initializer_list<Value> items) {
  Value result(Kind::kArray);
  for (const Value& item : items) {
    result.push(item);
  }
  return result;
}

}  // namespace runwax::json
