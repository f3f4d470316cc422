#include <algorithm>
#include <csignal>

#include "runwax/cli/verb.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

constexpr size_t kColumnGap = 3;

size_t display_width(std::string_view text) {
  return static_cast<size_t>(
      std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; }));
}

}  // namespace

void print(std::string_view text) {
  sys::with_context("stdout", [&] { sys::write_all(STDOUT_FILENO, text); });
}

void print_json(const json::Value& report) {
  print(json::pretty(json::printable(report)));
}

void print_note(std::string_view text) {
  // If nobody reads it any more, the output must still be written.
  const auto before = std::signal(SIGPIPE, SIG_IGN);
  const std::string line = fmt::format("runwax: {}\n", sys::printable(text));
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
  static_cast<void>(std::signal(SIGPIPE, before));
}

void print_table(std::span<const std::vector<std::string>> rows) {
  std::vector<size_t> widths;
  std::vector<std::vector<std::string>> safe_rows(rows.begin(), rows.end());
  for (auto& row : safe_rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = sys::printable(row[column]);
      widths[column] = std::max(widths[column], display_width(row[column]));
    }
  }
  std::string text;
  for (const auto& row : safe_rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string& cell = row[column];
      text += cell;
      if (column + 1 < row.size()) {
        text.append(widths[column] - display_width(cell) + kColumnGap, ' ');
      }
    }
    text += '\n';
  }
  print(text);
}

}  // namespace runwax::cli
