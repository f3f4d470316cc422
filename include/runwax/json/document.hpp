#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runwax/json/value.hpp"

// Parsed JSON, and reading it with errors that name the line and the key. For any process.
namespace runwax::json {

inline constexpr size_t kMaxDocumentBytes = size_t{16} << 20;
inline constexpr size_t kMaxValues = 500'000;
inline constexpr size_t kMaxDepth = 64;

enum class Comments { kRefused, kAllowed };

struct Source {
  std::string name;
  std::string text;
  Value root;
};

// A place in a document, for reading it. A wrong type fails with the file, the line and the key:
// `config.json:12: process.user.uid: expected a number, not a string`.
// A missing key and null are both absent; reading below an absent node gives absent nodes.
class Node {
 public:
  Node(const Source* source, const Value* value) : source_(source), value_(value) {}

  explicit operator bool() const { return !missing_ && !value_->is_null(); }
  [[nodiscard]] Kind kind() const { return missing_ ? Kind::kNull : value_->kind(); }
  [[nodiscard]] const Value& value() const;
  // `key` must outlive the result.
  Node operator[](std::string_view key) const;

  // These fail on an absent node. A string never holds NUL, which would cut it short in a call.
  [[nodiscard]] const std::string& string() const;
  [[nodiscard]] bool boolean() const;
  template <std::integral Number>
  [[nodiscard]] Number number() const {
    if constexpr (std::is_signed_v<Number>) {
      return static_cast<Number>(
          signed_number(std::numeric_limits<Number>::min(), std::numeric_limits<Number>::max()));
    } else {
      return static_cast<Number>(unsigned_number(std::numeric_limits<Number>::max()));
    }
  }

  // These give nothing, the fallback or an empty list for an absent node. A list or an object with
  // more than `most` entries fails.
  template <std::integral Number>
  [[nodiscard]] std::optional<Number> optional_number() const {
    return *this ? std::optional(number<Number>()) : std::nullopt;
  }
  [[nodiscard]] std::string string_or(std::string_view fallback = {}) const;
  [[nodiscard]] bool boolean_or(bool fallback) const;
  [[nodiscard]] std::vector<std::string> strings() const;
  [[nodiscard]] std::vector<Node> items(size_t most = kMaxValues) const;
  [[nodiscard]] std::vector<std::pair<std::string_view, Node>> members(
      size_t most = kMaxValues) const;

  // Such as `mounts[3].options`. Searches the document, so it is for messages.
  [[nodiscard]] std::string path() const;
  // The problem, after the file, the line and the path.
  [[nodiscard]] std::string describe(std::string_view problem) const;
  [[noreturn]] void fail(std::string_view problem) const;
  void expect(Kind wanted) const;

 private:
  void expect_entries(Kind wanted, size_t most) const;
  [[nodiscard]] int64_t signed_number(int64_t lowest, int64_t highest) const;
  [[nodiscard]] uint64_t unsigned_number(uint64_t highest) const;

  const Source* source_;
  const Value* value_;                       // when a key is missing, the object that lacks it
  std::optional<std::string_view> missing_;  // that key
};

// Parsed text. Copies share it, and nodes are valid while any copy lives.
class Document {
 public:
  // `name` begins each message. Skips a byte-order mark, and refuses duplicate keys.
  Document(std::string name, std::string text, Comments comments = Comments::kRefused);

  [[nodiscard]] Node root() const { return {source_.get(), &source_->root}; }
  [[nodiscard]] const Value& value() const { return source_->root; }
  [[nodiscard]] const std::string& text() const { return source_->text; }
  // The value, which is copied only if the document has been.
  Value release() &&;

 private:
  std::shared_ptr<Source> source_;
};

size_t line_at(std::string_view text, size_t offset);

}  // namespace runwax::json
