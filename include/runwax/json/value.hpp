#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// JSON as a tree in memory, and writing it out. For any process.
namespace runwax::json {

enum class Kind : uint8_t { kNull, kBool, kNumber, kString, kArray, kObject };

// A JSON value. Objects keep the order of their keys, and numbers keep their digits.
// Build one with `object({{"a", 1}})` and `array(range)`; read users' input through `Node`.
class Value {
 public:
  Value() = default;
  Value(std::nullptr_t) {}
  template <std::same_as<bool> Bool>
  Value(Bool flag) : Value(Kind::kBool, flag ? "true" : "false") {}
  template <std::integral Number>
    requires(!std::same_as<Number, bool>)
  Value(Number number) : Value(Kind::kNumber, std::to_string(number)) {}
  Value(std::string text) : Value(Kind::kString, std::move(text)) {}
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  template <typename Inner>
  Value(const std::optional<Inner>& maybe) : Value(maybe ? Value(*maybe) : Value()) {}
  explicit Value(Kind kind, std::string text = {}, uint32_t offset = 0)
      : kind_(kind), offset_(offset), text_(std::move(text)) {}

  // Defined once: inline, their recursion is compiled again in every file.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is_null() const { return kind_ == Kind::kNull; }
  // A string's content, or a number or boolean as written.
  [[nodiscard]] const std::string& text() const { return text_; }
  // An array's elements, or an object's values in the order of `keys`.
  [[nodiscard]] const std::vector<Value>& items() const { return items_; }
  [[nodiscard]] const std::vector<std::string>& keys() const { return keys_; }
  // Where the parser met it.
  [[nodiscard]] uint32_t offset() const { return offset_; }

  [[nodiscard]] const Value* find(std::string_view key) const;
  // A null value if the key is missing.
  const Value& operator[](std::string_view key) const;

  // Makes room for that many entries in all.
  void reserve(size_t count);
  Value& push(Value item);
  // Replaces the key's value, or adds the key.
  Value& set(std::string_view key, Value item);
  // Adds a key that is known to be new, in constant time.
  Value& add(std::string key, Value item);
  // Moves the key's value out, and leaves null.
  Value take(std::string_view key);

  bool operator==(const Value& other) const;

 private:
  Kind kind_ = Kind::kNull;
  uint32_t offset_ = 0;
  std::string text_;
  std::vector<Value> items_;
  std::vector<std::string> keys_;
};

Value object(std::initializer_list<std::pair<std::string_view, Value>> members = {});
Value array(std::initializer_list<Value> items = {});

template <typename Range>
  requires requires(const Range& range) { range.begin(); }
Value array(const Range& range) {
  Value list(Kind::kArray);
  for (const auto& item : range) {
    list.push(item);
  }
  return list;
}

// For display: with every string and key passed through `sys::printable`.
Value printable(const Value& value);
// On one line, with no newline at the end.
std::string dump(const Value& value);
// Indented, with a newline at the end.
std::string pretty(const Value& value);

}  // namespace runwax::json
