#include <array>

#include "runwax/json/document.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::json {
namespace {

std::string_view kind_name(Kind kind) {
  constexpr std::array<std::string_view, 6> kNames{"null",     "true or false", "a number",
                                                   "a string", "a list",        "an object"};
  return kNames.at(static_cast<size_t>(kind));
}

// The steps from `from` down to `wanted`, each with its leading dot or bracket.
std::optional<std::string> steps_to(const Value& from, const Value* wanted) {
  if (&from == wanted) {
    return "";
  }
  for (size_t index = 0; index < from.items().size(); ++index) {
    if (const auto rest = steps_to(from.items()[index], wanted)) {
      return from.kind() == Kind::kArray ? fmt::format("[{}]{}", index, *rest)
                                         : fmt::format(".{}{}", from.keys()[index], *rest);
    }
  }
  return std::nullopt;
}

}  // namespace

const Value& Node::value() const {
  return missing_ ? (*value_)[*missing_] : *value_;
}

Node Node::operator[](std::string_view key) const {
  if (!*this) {
    return *this;
  }
  expect(Kind::kObject);
  if (const Value* found = value_->find(key)) {
    return {source_, found};
  }
  Node absent = *this;
  absent.missing_ = key;
  return absent;
}

void Node::expect(Kind wanted) const {
  if (missing_) {
    fail("is missing");
  }
  if (value_->kind() != wanted) {
    fail(fmt::format("expected {}, not {}", kind_name(wanted), kind_name(value_->kind())));
  }
}

void Node::expect_entries(Kind wanted, size_t most) const {
  expect(wanted);
  if (value_->items().size() > most) {
    fail(fmt::format("has more than the limit of {} entries", most));
  }
}

const std::string& Node::string() const {
  expect(Kind::kString);
  if (value_->text().find('\0') != std::string::npos) {
    fail("contains a NUL character");
  }
  return value_->text();
}

bool Node::boolean() const {
  expect(Kind::kBool);
  return value_->text() == "true";
}

int64_t Node::signed_number(int64_t lowest, int64_t highest) const {
  expect(Kind::kNumber);
  const auto parsed = sys::parse_number<int64_t>(value_->text());
  if (!parsed || *parsed < lowest || *parsed > highest) {
    fail(fmt::format("expected a whole number from {} to {}, not {}", lowest, highest,
                     value_->text()));
  }
  return *parsed;
}

uint64_t Node::unsigned_number(uint64_t highest) const {
  expect(Kind::kNumber);
  const auto parsed = sys::parse_number<uint64_t>(value_->text());
  if (!parsed || *parsed > highest) {
    fail(fmt::format("expected a whole number from 0 to {}, not {}", highest, value_->text()));
  }
  return *parsed;
}

std::string Node::string_or(std::string_view fallback) const {
  return *this ? string() : std::string(fallback);
}

bool Node::boolean_or(bool fallback) const {
  return *this ? boolean() : fallback;
}

std::vector<std::string> Node::strings() const {
  std::vector<std::string> texts;
  for (const Node& item : items()) {
    texts.push_back(item.string());
  }
  return texts;
}

std::vector<Node> Node::items(size_t most) const {
  std::vector<Node> nodes;
  if (*this) {
    expect_entries(Kind::kArray, most);
    nodes.reserve(value_->items().size());
    for (const Value& item : value_->items()) {
      nodes.emplace_back(source_, &item);
    }
  }
  return nodes;
}

std::vector<std::pair<std::string_view, Node>> Node::members(size_t most) const {
  std::vector<std::pair<std::string_view, Node>> nodes;
  if (*this) {
    expect_entries(Kind::kObject, most);
    for (size_t index = 0; index < value_->keys().size(); ++index) {
      if (value_->keys()[index].find('\0') != std::string::npos) {
        fail("a key contains a NUL character");
      }
      nodes.emplace_back(value_->keys()[index], Node(source_, &value_->items()[index]));
    }
  }
  return nodes;
}

std::string Node::path() const {
  std::string steps = steps_to(source_->root, value_).value_or("");
  if (missing_) {
    steps += fmt::format(".{}", *missing_);
  }
  return steps.starts_with('.') ? steps.substr(1) : steps;
}

std::string Node::describe(std::string_view problem) const {
  const std::string place = path();
  return fmt::format("{}:{}: {}{}{}", source_->name, line_at(source_->text, value_->offset()),
                     place, place.empty() ? "" : ": ", problem);
}

void Node::fail(std::string_view problem) const {
  throw sys::Error(describe(problem));
}

}  // namespace runwax::json
