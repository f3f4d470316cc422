#include "runwax/json/codec.hpp"

#include <doctest/doctest.h>

#include <array>
#include <random>

#include "runwax/digest/digest.hpp"
#include "runwax/sys/error.hpp"

namespace runwax::json {
namespace {

enum class Colour : uint8_t { kRed, kGreen };

constexpr std::array<std::string_view, 2> names_in_json(Colour /*unused*/) {
  return {"red", "green"};
}

struct Corner {
  std::array<uint16_t, 2> at{};
  Colour colour = Colour::kRed;
};

struct Label {
  static constexpr bool kVerbatim = true;
  std::string text;
};

struct Shape {
  static constexpr int kVersion = 1;
  std::string template_;
  bool is_2d = false;
  std::optional<digest::Digest> digest;
  IfSet<std::vector<std::string>> notes;
  Inline<Corner> corner;
  Keyed<int> sides;
  std::map<std::string, Label> labels;
};

std::string failure_of(const std::string& text) {
  try {
    deserialize<Shape>("shape", text);
  } catch (const sys::Error& error) {
    return error.what();
  }
  return "";
}

constexpr std::string_view kShape =
    R"({"version":1,"template":"a\\x1bb","is_2d":true,"digest":null,"at":[3,4],"colour":"green",)"
    R"("sides":{"z":1,"a":-2},"labels":{"x":{"text":"\u001B"}}})";

std::string shape_with(std::string_view part, std::string_view replacement) {
  return std::string(kShape).replace(kShape.find(part), part.size(), replacement);
}

TEST_CASE("a struct's keys are the names of its members") {
  const Shape shape{
      "a\033b", true, {}, {}, {{{3, 4}, Colour::kGreen}}, {{"z", 1}, {"a", -2}}, {{"x", {"\033"}}}};
  CHECK(serialize(shape) == kShape);
  CHECK(serialize(deserialize<Shape>("shape", std::string(kShape))) == kShape);
}

TEST_CASE("a key that is missing or of the wrong form fails with its path") {
  CHECK(failure_of(shape_with(R"("is_2d":true,)", "")) == "shape:1: is_2d: is missing");
  CHECK(failure_of(shape_with(R"("sides")", R"("side")")) == "shape:1: sides: is missing");
  CHECK(failure_of(shape_with("[3,4]", "[3]")) == "shape:1: at: has the wrong length");
  CHECK(failure_of(shape_with("[3,4]", "[3,65536]")).starts_with("shape:1: at[1]: expected"));
  CHECK(failure_of(shape_with("null", R"("sha256:0")")) == "shape:1: digest: is not well formed");
  CHECK(failure_of(shape_with("green", "blue")).starts_with("shape:1: colour: has a value"));
  CHECK(failure_of(shape_with(R"("version":1)", R"("version":2)")).ends_with("use that one"));
  CHECK(failure_of(shape_with(R"("version":1)", R"("later":[])")).empty());
}

TEST_CASE("any bytes come back as they were, and are stored printable") {
  constexpr std::string_view kBytes{"\\x5c1b\0\n\033\xff\xc3\xa9\xae\x80\xe2\"", 16};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string text(random() % 12, ' ');
    for (char& byte : text) {
      byte = kBytes[random() % kBytes.size()];
    }
    const std::string stored =
        serialize(Shape{.template_ = text, .notes = std::vector{text}, .sides = {{text, 1}}});
    REQUIRE(sys::printable(stored) == stored);
    const auto read = deserialize<Shape>("shape", stored);
    REQUIRE(read.template_ == text);
    REQUIRE(read.notes == std::vector{text});
    REQUIRE(read.sides.at(0).first == text);
  }
}

}  // namespace
}  // namespace runwax::json
