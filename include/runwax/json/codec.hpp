#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runwax/json/document.hpp"
#include "runwax/json/members.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/time.hpp"
#include "runwax/sys/units.hpp"

// The one codec between our types and JSON: receipts, stored files, and the messages between our
// processes. For any process.
//
// A struct is an object whose keys are the names of its members, so renaming a member changes the
// format. Reading fails on a missing key, with its path, and passes over an unknown one. A member
// may be a bool, a whole number, a string, a time, a struct, a list, a map, a std::optional (null
// when it is empty), or one of these:
//
//   a type with `text()` and `parse(text)`       a string
//   an enum with a function `names_in_json`      a string
//   a type with `to_json()` and `from_json(node)`  whatever those make of it
namespace runwax::json {

// A key that is left out while it is empty. A key that is added to a format must be one of these,
// since what was stored earlier lacks it, and a digest of the whole must not change.
template <typename Type>
struct IfSet : std::optional<Type> {
  using std::optional<Type>::optional;
  IfSet(std::optional<Type> maybe) : std::optional<Type>(std::move(maybe)) {}
};

// Left out if the list is empty, or the flag false.
template <typename Type>
IfSet<Type> unless_default(Type value) {
  return value == Type{} ? IfSet<Type>() : IfSet<Type>(std::move(value));
}

// As `unless_default` had it.
template <typename Type>
Type or_default(const std::optional<Type>& maybe) {
  return maybe.value_or(Type{});
}

// A struct whose keys stand among those of the struct that holds it.
template <typename Struct>
struct Inline : Struct {};

// An object that keeps the order of its keys.
template <typename Type>
using Keyed = std::vector<std::pair<std::string, Type>>;

// Strings may hold any bytes. They are stored as `sys::escape` writes them, which any reader can
// parse and no terminal obeys, and come back as they were. A struct with a static member
// `kVerbatim` has its own stored as they are, and they must be UTF-8.
enum class Text : bool { kEscaped, kVerbatim };

template <typename Type, template <typename...> typename Template>
inline constexpr bool kIsA = false;
template <template <typename...> typename Template, typename... Arguments>
inline constexpr bool kIsA<Template<Arguments...>, Template> = true;

template <typename Type>
concept Optional = kIsA<Type, std::optional> || kIsA<Type, IfSet>;
template <typename Type>
concept Object = kIsA<typename Type::value_type, std::pair>;

template <typename Type>
Value encode(const Type& value, Text text = Text::kEscaped);
template <typename Type>
void decode_into(const Node& node, Type& value, Text text = Text::kEscaped);

template <typename Struct>
constexpr Text text_in(Text outside) {
  return requires { Struct::kVerbatim; } ? Text::kVerbatim : outside;
}

template <typename Struct>
const Struct& without_inline(const Inline<Struct>& value) {
  return value;
}
template <typename Struct>
Struct& without_inline(Inline<Struct>& value) {
  return value;
}

// Adds the struct's keys to those that `target` has.
template <typename Struct>
void add_members(Value& target, const Struct& whole, Text text = Text::kEscaped) {
  members::for_each(whole, [&]<typename Member>(std::string_view key, const Member& member) {
    if constexpr (kIsA<Member, Inline>) {
      add_members(target, without_inline(member), text_in<Struct>(text));
    } else if (Value item = encode(member, text_in<Struct>(text));
               !kIsA<Member, IfSet> || !item.is_null()) {
      target.add(std::string(key), std::move(item));
    }
  });
}

template <typename Type>
Value encode(const Type& value, Text text) {
  if constexpr (std::is_integral_v<Type>) {
    return value;
  } else if constexpr (std::is_same_v<Type, std::string>) {
    return text == Text::kEscaped ? sys::escape(value) : value;
  } else if constexpr (std::is_same_v<Type, sys::Time>) {
    return sys::format_time(value);
  } else if constexpr (std::is_enum_v<Type>) {
    return names_in_json(value).at(static_cast<size_t>(value));
  } else if constexpr (requires { &Type::from_json; }) {
    return value.to_json();
  } else if constexpr (requires { &Type::parse; }) {
    return value.text();
  } else if constexpr (Optional<Type>) {
    return value ? encode(*value, text) : Value();
  } else if constexpr (kIsA<Type, std::variant>) {
    return std::visit([&](const auto& held) { return encode(held, text); }, value);
  } else if constexpr (Object<Type>) {
    Value all(Kind::kObject);
    for (const auto& [key, item] : value) {
      all.add(encode(key, text).text(), encode(item, text));
    }
    return all;
  } else if constexpr (requires { value.begin(); }) {
    Value list(Kind::kArray);
    for (const auto& item : value) {
      list.push(encode(item, text));
    }
    return list;
  } else {
    Value all(Kind::kObject);
    add_members(all, value, text);
    return all;
  }
}

// The ways of reading that are longer than a line.
template <typename Enum>
Enum decode_enum(const Node& node) {
  const auto names = names_in_json(Enum{});
  const auto found = std::find(names.begin(), names.end(), node.string());
  if (found == names.end()) {
    node.fail("has a value that this release does not know");
  }
  return static_cast<Enum>(found - names.begin());
}

template <typename Type>
Type decode_text(const Node& node) {
  std::optional<Type> parsed = Type::parse(node.string());
  if (!parsed) {
    node.fail("is not well formed");
  }
  return std::move(*parsed);
}

template <typename Container>
void decode_items(const Node& node, Container& all, Text text) {
  node.expect(Object<Container> ? Kind::kObject : Kind::kArray);
  if constexpr (Object<Container>) {
    for (const auto& [key, item] : node.members()) {
      const std::string name = text == Text::kEscaped ? sys::unescape(key) : std::string(key);
      decode_into(item, all.insert(all.end(), {name, {}})->second, text);
    }
  } else {
    const std::vector<Node> items = node.items();
    if constexpr (kIsA<Container, std::vector>) {
      all.resize(items.size());
    }
    if (items.size() != all.size()) {
      node.fail("has the wrong length");
    }
    for (size_t index = 0; index < items.size(); ++index) {
      decode_into(items[index], all[index], text);
    }
  }
}

template <typename Type>
void decode_into(const Node& node, Type& value, Text text) {
  if constexpr (std::is_same_v<Type, bool>) {
    value = node.boolean();
  } else if constexpr (std::is_integral_v<Type>) {
    value = node.number<Type>();
  } else if constexpr (std::is_same_v<Type, std::string>) {
    value = text == Text::kEscaped ? sys::unescape(node.string()) : node.string();
  } else if constexpr (std::is_same_v<Type, sys::Time>) {
    value = sys::parse_time(node.string());
  } else if constexpr (std::is_enum_v<Type>) {
    value = decode_enum<Type>(node);
  } else if constexpr (requires { &Type::from_json; }) {
    value = Type::from_json(node);
  } else if constexpr (requires { &Type::parse; }) {
    value = decode_text<Type>(node);
  } else if constexpr (Optional<Type>) {
    if (value.reset(); node) {
      // Not emplace(), which clang refuses for a nested struct that has default values.
      decode_into(node, value.emplace(typename Type::value_type()), text);
    }
  } else if constexpr (requires { value.begin(); }) {
    decode_items(node, value = {}, text);
  } else {
    node.expect(Kind::kObject);
    members::for_each(value, [&]<typename Member>(std::string_view key, Member& member) {
      if constexpr (kIsA<Member, Inline>) {
        decode_into(node, without_inline(member), text_in<Type>(text));
      } else {
        decode_into(node[key], member, text_in<Type>(text));
      }
    });
  }
}

template <typename Type>
Type decode(const Node& node) {
  Type value{};
  decode_into(node, value);
  return value;
}

// A file or a message of its own. Its struct has a static `kVersion`, which goes under the key
// "version". One without that key is of version 1.
template <typename Struct>
Value with_version(const Struct& whole) {
  Value all = object({{"version", Struct::kVersion}});
  add_members(all, whole);
  return all;
}

template <typename Struct>
std::string serialize(const Struct& whole) {
  return dump(with_version(whole));
}

// Fails on a later version than it knows.
template <typename Struct>
Struct deserialize(const Node& node) {
  if (node["version"].optional_number<int>().value_or(1) != Struct::kVersion) {
    node["version"].fail("a newer runwax wrote this; use that one");
  }
  return decode<Struct>(node);
}

// `name` begins the message of a failure.
template <typename Struct>
Struct deserialize(std::string name, std::string text) {
  return deserialize<Struct>(Document(std::move(name), std::move(text)).root());
}

}  // namespace runwax::json
