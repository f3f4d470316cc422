#include <yajl/yajl_parse.h>

#include <algorithm>
#include <span>

#include "runwax/json/document.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::json {
namespace {

// Turns yajl's events into a tree. A callback that returns 0 has set `problem`.
struct TreeBuilder {
  yajl_handle parser = nullptr;
  size_t skipped = 0;
  // The root, and the entries of each open array and object, which gets them when it closes.
  std::vector<std::pair<std::string, Value>> unplaced;
  std::vector<size_t> open;  // in `unplaced`
  std::string key;
  std::vector<std::pair<std::string_view, uint32_t>> keys;  // of `close`, kept for its capacity
  size_t count = 0;
  std::string problem;
  std::optional<size_t> problem_offset;

  [[nodiscard]] size_t offset() const { return skipped + yajl_get_bytes_consumed(parser); }

  int add(Kind kind, std::string text = {}) {
    if (++count > kMaxValues) {
      problem = fmt::format("more than {} values", kMaxValues);
      return 0;
    }
    if (kind == Kind::kArray || kind == Kind::kObject) {
      open.push_back(unplaced.size());
    }
    unplaced.emplace_back(std::move(key),
                          Value(kind, std::move(text), static_cast<uint32_t>(offset())));
    if (open.size() > kMaxDepth) {
      problem = fmt::format("nested more than {} levels deep", kMaxDepth);
      return 0;
    }
    return 1;
  }

  int close() {
    Value& closed = unplaced[open.back()].second;
    const auto entries = std::span(unplaced).subspan(open.back() + 1);
    closed.reserve(entries.size());
    for (auto& [name, value] : entries) {
      if (closed.kind() == Kind::kObject) {
        closed.add(std::move(name), std::move(value));
      } else {
        closed.push(std::move(value));
      }
    }
    unplaced.resize(open.back() + 1);
    open.pop_back();

    keys.clear();
    for (size_t index = 0; index < closed.keys().size(); ++index) {
      keys.emplace_back(closed.keys()[index], closed.items()[index].offset());
    }
    std::sort(keys.begin(), keys.end());
    const auto repeated = std::adjacent_find(
        keys.begin(), keys.end(),
        [](const auto& one, const auto& next) { return one.first == next.first; });
    if (repeated == keys.end()) {
      return 1;
    }
    problem = fmt::format("duplicate key \"{}\"; keep one", repeated->first);
    problem_offset = std::next(repeated)->second;
    return 0;
  }
};

TreeBuilder& builder_of(void* context) {
  return *static_cast<TreeBuilder*>(context);
}

std::string text_of(const unsigned char* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

constexpr yajl_callbacks kCallbacks{
    .yajl_null = [](void* context) { return builder_of(context).add(Kind::kNull); },
    .yajl_boolean =
        [](void* context, int flag) {
          return builder_of(context).add(Kind::kBool, flag != 0 ? "true" : "false");
        },
    .yajl_integer = nullptr,
    .yajl_double = nullptr,
    .yajl_number =
        [](void* context, const char* digits, size_t size) {
          return builder_of(context).add(Kind::kNumber, {digits, size});
        },
    .yajl_string =
        [](void* context, const unsigned char* bytes, size_t size) {
          return builder_of(context).add(Kind::kString, text_of(bytes, size));
        },
    .yajl_start_map = [](void* context) { return builder_of(context).add(Kind::kObject); },
    .yajl_map_key =
        [](void* context, const unsigned char* bytes, size_t size) {
          builder_of(context).key = text_of(bytes, size);
          return 1;
        },
    .yajl_end_map = [](void* context) { return builder_of(context).close(); },
    .yajl_start_array = [](void* context) { return builder_of(context).add(Kind::kArray); },
    .yajl_end_array = [](void* context) { return builder_of(context).close(); },
};

std::string yajl_message(yajl_handle parser) {
  unsigned char* bytes = yajl_get_error(parser, 0, nullptr, 0);
  std::string message(sys::trim(reinterpret_cast<const char*>(bytes)));
  yajl_free_error(parser, bytes);
  if (message.ends_with('.')) {
    message.pop_back();
  }
  return "invalid JSON: " + message.substr(message.find(": ") + 2);
}

// An editor shows neither an invisible character nor its own encoding, so the message has the byte.
std::string describe_syntax_error(const TreeBuilder& builder, std::string_view text) {
  const std::string_view before = text.substr(0, std::max<size_t>(builder.offset(), 1) - 1);
  return fmt::format("{} (at byte {} of the line, read as UTF-8)", yajl_message(builder.parser),
                     before.size() - before.rfind('\n'));
}

Value parse_text(const std::string& name, std::string_view text, Comments comments) {
  if (text.size() > kMaxDocumentBytes) {
    sys::fail("{}: larger than the limit of {} bytes", name, kMaxDocumentBytes);
  }
  if (sys::trim(text).empty()) {
    sys::fail("{}:1: it is empty; expected JSON", name);
  }
  TreeBuilder builder;
  builder.skipped = text.size() - sys::without_byte_order_mark(text).size();
  const std::unique_ptr<yajl_handle_t, void (*)(yajl_handle)> parser(
      yajl_alloc(&kCallbacks, nullptr, &builder), yajl_free);
  builder.parser = parser.get();
  yajl_config(parser.get(), yajl_allow_comments, static_cast<int>(comments == Comments::kAllowed));
  const auto feed = [&](std::string_view part) {
    return yajl_parse(parser.get(), reinterpret_cast<const unsigned char*>(part.data()),
                      part.size()) == yajl_status_ok;
  };

  if (!feed(text.substr(builder.skipped))) {
    const size_t offset = builder.problem_offset.value_or(builder.offset());
    sys::fail("{}:{}: {}", name, line_at(text, offset),
              builder.problem.empty() ? describe_syntax_error(builder, text) : builder.problem);
  }
  // The newline ends a comment on a last line that has none.
  if (!feed("\n") || yajl_complete_parse(parser.get()) != yajl_status_ok) {
    sys::fail("{}:{}: {}", name, line_at(text, text.size()),
              builder.problem.empty() ? yajl_message(parser.get()) : builder.problem);
  }
  return std::move(builder.unplaced.at(0).second);
}

}  // namespace

size_t line_at(std::string_view text, size_t offset) {
  // An offset lies just past its token.
  const std::string_view before = text.substr(0, offset == 0 ? 0 : offset - 1);
  return 1 + static_cast<size_t>(std::count(before.begin(), before.end(), '\n'));
}

Document::Document(std::string name, std::string text, Comments comments) {
  Value root = parse_text(name, text, comments);
  source_ = std::make_shared<Source>(Source{std::move(name), std::move(text), std::move(root)});
}

Value Document::release() && {
  const std::shared_ptr<Source> source = std::move(source_);
  return source.use_count() == 1 ? std::move(source->root) : Value(source->root);
}

}  // namespace runwax::json
