#include <yajl/yajl_gen.h>

#include <memory>

#include "runwax/json/value.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::json {
namespace {

void require_written(yajl_gen_status status) {
  if (status != yajl_gen_status_ok) {
    sys::fail("write JSON: yajl status {}", static_cast<int>(status));
  }
}

void write_string(yajl_gen generator, const std::string& text) {
  require_written(
      yajl_gen_string(generator, reinterpret_cast<const unsigned char*>(text.data()), text.size()));
}

void write_value(yajl_gen generator, const Value& value) {
  switch (value.kind()) {
    case Kind::kNull:
      require_written(yajl_gen_null(generator));
      break;
    case Kind::kBool:
      require_written(yajl_gen_bool(generator, static_cast<int>(value.text() == "true")));
      break;
    case Kind::kNumber:
      require_written(yajl_gen_number(generator, value.text().data(), value.text().size()));
      break;
    case Kind::kString:
      write_string(generator, value.text());
      break;
    case Kind::kArray:
      require_written(yajl_gen_array_open(generator));
      for (const Value& item : value.items()) {
        write_value(generator, item);
      }
      require_written(yajl_gen_array_close(generator));
      break;
    case Kind::kObject:
      require_written(yajl_gen_map_open(generator));
      for (size_t index = 0; index < value.keys().size(); ++index) {
        write_string(generator, value.keys()[index]);
        write_value(generator, value.items()[index]);
      }
      require_written(yajl_gen_map_close(generator));
      break;
  }
}

std::string generate(const Value& value, bool indented) {
  const std::unique_ptr<yajl_gen_t, void (*)(yajl_gen)> generator(yajl_gen_alloc(nullptr),
                                                                  yajl_gen_free);
  yajl_gen_config(generator.get(), yajl_gen_beautify, static_cast<int>(indented));
  yajl_gen_config(generator.get(), yajl_gen_indent_string, "  ");
  write_value(generator.get(), value);
  const unsigned char* bytes = nullptr;
  size_t size = 0;
  require_written(yajl_gen_get_buf(generator.get(), &bytes, &size));
  return {reinterpret_cast<const char*>(bytes), size};
}

// yajl spreads an empty array or object over three lines. A string holds no raw newline, so a
// blank line can be nothing else.
std::string fold_empty_containers(const std::string& text) {
  std::string folded;
  size_t from = 0;
  for (size_t blank = text.find("\n\n"); blank != std::string::npos;
       blank = text.find("\n\n", from)) {
    folded.append(text, from, blank - from);
    from = text.find_first_not_of(" \n", blank);
  }
  return folded.append(text, from);
}

}  // namespace

Value printable(const Value& value) {
  Value safe(value.kind(), sys::printable(value.text()));
  for (size_t index = 0; index < value.items().size(); ++index) {
    if (value.kind() == Kind::kObject) {
      safe.add(sys::printable(value.keys()[index]), printable(value.items()[index]));
    } else {
      safe.push(printable(value.items()[index]));
    }
  }
  return safe;
}

std::string dump(const Value& value) {
  return generate(value, false);
}

std::string pretty(const Value& value) {
  return fold_empty_containers(generate(value, true));
}

}  // namespace runwax::json
