#include <fmt/core.h>

#include <algorithm>

#include "log_forms.hpp"
#include "runwax/models/log.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/time.hpp"
#include "runwax/sys/wording.hpp"
#include "tool_call.hpp"

namespace runwax::models {
namespace {

struct Extent {
  size_t lines = SIZE_MAX;
  size_t bytes = SIZE_MAX;
};

constexpr Extent kWhole;
constexpr Extent kOfUser{40, 4000};
constexpr Extent kBrief{10, 800};

// Blocks that tell an agent nothing to do. Any other might be a call in a form that we do not know.
constexpr std::array<std::string_view, 8> kInertTypes{
    "redacted_thinking", "compaction", "compaction_delta",      "compaction_summary",
    "citations_delta",   "message",    "image_generation_call", "mcp_list_tools"};

struct Marks {
  std::string_view first = "|";
  std::string_view later = "|";
};

void add_whole(std::string& page, std::string_view label, std::string_view text, Marks marks = {}) {
  for (size_t shown = 0; shown == 0 || shown < text.size();) {
    const size_t end = std::min(text.find('\n', shown), text.size());
    page += fmt::format("  {:<8} {} {}\n", shown == 0 ? label : "",
                        shown == 0 ? marks.first : marks.later,
                        printable_lines(text.substr(shown, end - shown)));
    shown = end + 1;
  }
}

std::string_view head_of(std::string_view text, Extent extent) {
  text = beginning_of(text, extent.bytes);
  size_t size = 0;
  for (size_t line = 0; line < extent.lines && size < text.size(); ++line) {
    size = std::min(text.find('\n', size), text.size() - 1) + 1;
  }
  return text.substr(0, size);
}

std::string_view tail_of(std::string_view text, Extent extent) {
  text.remove_prefix(text.size() - std::min(text.size(), extent.bytes));
  while (!text.empty() && (text.front() & 0xc0) == 0x80) {
    text.remove_prefix(1);
  }
  size_t start = text.size();
  for (size_t line = 0; line < extent.lines && start > 0; ++line) {
    start = text.substr(0, start - 1).rfind('\n') + 1;  // npos becomes 0
  }
  return text.substr(start);
}

// A long text keeps its end too, since that is where a command says how it went.
void add_lines(std::string& page, std::string_view label, std::string_view text, Extent extent,
               Marks marks = {}) {
  if (head_of(text, extent).size() == text.size()) {
    return add_whole(page, label, text, marks);
  }
  const Extent half{extent.lines / 2, extent.bytes / 2};
  const std::string_view head = head_of(text, half);
  const std::string_view tail = tail_of(text.substr(head.size()), half);
  add_whole(page, label, head);
  if (const size_t left_out = text.size() - head.size() - tail.size(); left_out > 0) {
    page += fmt::format("{:11}({} left out)\n", "", sys::counted(left_out, "byte"));
  }
  add_whole(page, "", tail);
}

void add_call(std::string& page, Slice call) {
  add_lines(page, "calls", sys::printable(call["name"].text()), kWhole);
  for_each_argument(call, [&](const Argument& argument) {
    if (argument.is_command) {
      add_lines(page, "", argument.text, kWhole, {"$", ">"});
      return;
    }
    // A value's further lines are indented, so that none passes for another key.
    const bool has_lines = argument.text.find('\n') != std::string::npos;
    const std::string key = argument.key.empty() ? "" : sys::printable(argument.key) + ":";
    add_lines(page, "",
              key.empty() ? argument.text : key + (has_lines ? "\n" : " ") + argument.text, kWhole,
              {"|  ", key.empty() ? "|  " : "|    "});
  });
}

void add_reply_block(std::string& page, Slice block, bool is_full) {
  const std::string type = block["type"].text();
  const Slice value = block["value"];
  if (type == "call") {
    add_call(page, block);
  } else if (type == "text" || type == "thinking") {
    if (const std::string text = block["text"].text();
        !text.empty() && (is_full || type == "text")) {
      add_lines(page, type == "text" ? "says" : "thinks", text, kWhole);
    }
  } else {
    const bool is_brief = !is_full && (type == "error" || is_inert(value));
    add_lines(page, type == "error" ? "error" : "other", text_or_json(value),
              is_brief ? kBrief : kWhole);
  }
}

std::string heading_of_reply(Slice reply) {
  const uint64_t number = reply["reply"].count().value_or(0);
  const Slice usage = reply["usage"];
  const auto count = [&](std::string_view key) { return usage[key].count().value_or(0); };
  const uint64_t status = reply["status"].count().value_or(0);
  const std::string unknown = usage["unknown"].is_true() ? "; its usage is unknown" : "";
  if (status / 100 != 2) {
    return status == 0 ? fmt::format("request {} got no reply{}\n", number, unknown)
                       : fmt::format("reply {} has the status {}\n", number, status);
  }
  return fmt::format("reply {}{}: {} tokens in, {} out{}{}\n", number,
                     reply["model"] ? " from " + sys::quoted(reply["model"].text()) : "",
                     sys::with_commas(count("input")), sys::with_commas(count("output")),
                     reply["whole"].is_true() ? "" : "; it was cut short", unknown);
}

std::string note_if_lacking(Slice record) {
  return record["lacking"].is_true() ? "  (some of it could not be recorded)\n" : "";
}

}  // namespace

bool is_inert(Slice value) {
  const std::string type = value["type"].text();
  return sys::contains(kInertTypes, type) || type.ends_with("tool_result") || value["inlineData"] ||
         value["codeExecutionResult"];
}

std::string printable_lines(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\t\n"), text.size());
    safe.append(sys::printable(text.substr(0, end))).append(text.substr(end, 1));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return safe;
}

std::string request_as_text(Slice request, const std::vector<Item>& news, bool is_full) {
  const auto seconds =
      static_cast<time_t>(std::min<uint64_t>(request["time"].count().value_or(0), UINT32_MAX));
  const std::string time = sys::format_time(std::chrono::system_clock::from_time_t(seconds));
  std::string page =
      fmt::format("\nrequest {} at {} to {}{}\n", request["request"].count().value_or(0),
                  time.substr(11, 8), sys::quoted(request["name"].text() + request["path"].text()),
                  request["whole"].is_true() ? "" : "; it was cut short");
  if (const auto earlier = std::ranges::count(news, true, &Item::is_earlier); earlier > 0) {
    page += fmt::format("  (it continues an earlier conversation, with {}{})\n",
                        earlier == 1 ? "1 prompt" : fmt::format("{} prompts and results", earlier),
                        is_full ? "" : " that --full shows");
  }
  for (const Item& item : news) {
    const Extent extent = item.kind == Item::Kind::kUser ? kOfUser : kBrief;
    if (item.first_request != 0) {
      page += fmt::format("  {:<8} (as in request {})\n", item.label(), item.first_request);
    } else if (is_full || !item.is_earlier) {
      add_lines(page, item.label(), item.text, is_full ? kWhole : extent);
    }
  }
  return page + note_if_lacking(request);
}

std::string reply_as_text(Slice reply, bool is_full) {
  std::string page = heading_of_reply(reply);
  uint64_t choice = 0;
  for (const Slice& block : reply["blocks"].items()) {
    if (const uint64_t next = block["choice"].count().value_or(0); next != choice) {
      page += fmt::format("  in choice {}:\n", next);
      choice = next;
    }
    add_reply_block(page, block, is_full);
  }
  return page + note_if_lacking(reply);
}

}  // namespace runwax::models
