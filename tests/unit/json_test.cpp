#include "runwax/json/document.hpp"
#include "support.hpp"

namespace runwax::json {
namespace {

std::string parse_failure(const std::string& text) {
  return test::failure_of([&] { return Document("f", text, Comments::kAllowed); });
}

TEST_CASE("JSON as people save it reads like clean JSON") {
  const Value clean = Document("f", R"({"a":[1,"x"]})").value();
  for (const char* text :
       {"\xef\xbb\xbf{\"a\":[1,\"x\"]}", "\r\n{\r\n\"a\": [1,\r\n\"x\"]}\r\n\r\n",
        "/* a */ {\"a\":[1,\"x\"]} // no newline"}) {
    CHECK(Document("f", text, Comments::kAllowed).value() == clean);
  }
}

TEST_CASE("a slip in JSON is named, with its line") {
  CHECK(parse_failure("{\n\"a\":1,\n\"a\":2\n\n}") == "f:3: duplicate key \"a\"; keep one");
  for (const auto& [text, line, byte] : {std::tuple<std::string, int, int>{"{\"a\":1,\n}", 2, 1},
                                         {"[1,]", 1, 4},
                                         {"{\n\"a\":1,5}", 2, 7},
                                         {std::string("{\0}\0", 4), 1, 2}}) {
    const std::string message = parse_failure(text);
    CHECK(message.starts_with(fmt::format("f:{}: invalid JSON: ", line)));
    CHECK(message.ends_with(fmt::format("(at byte {} of the line, read as UTF-8)", byte)));
  }
  CHECK(parse_failure("{\"a\":").starts_with("f:1: invalid JSON: premature EOF"));
  CHECK(parse_failure(std::string(100, '[')) == "f:1: nested more than 64 levels deep");
}

TEST_CASE("a wrong value is named by its path") {
  const Document document("f", "{\"a\":[{},\n{\"b\":-1,\"s\":\"x\\u0000\"}]}");
  const Node second = document.root()["a"].items()[1];
  CHECK(test::failure_of([&] { return second["b"].number<uint8_t>(); }) ==
        "f:2: a[1].b: expected a whole number from 0 to 255, not -1");
  CHECK(test::failure_of([&] { return second["c"].string(); }) == "f:2: a[1].c: is missing");
  CHECK(test::failure_of([&] { return second["s"].string(); }) ==
        "f:2: a[1].s: contains a NUL character");
  CHECK_FALSE(second["c"]["d"]);
}

TEST_CASE("values are written back exactly") {
  const Value value =
      object({{"big", UINT64_MAX}, {"none", nullptr}, {"list", array()}, {"s", "\n"}});
  CHECK(dump(value) == R"({"big":18446744073709551615,"none":null,"list":[],"s":"\n"})");
  CHECK(pretty(object({{"list", array()}})) == "{\n  \"list\": []\n}\n");
  CHECK(Document("f", pretty(value)).value() == value);
}

}  // namespace
}  // namespace runwax::json
