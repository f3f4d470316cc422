#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "runwax/sys/fd.hpp"

// Reads files of receipts. For any process that opens the journal or an export.
namespace runwax::receipt {

// The lines of an export or of a segment, in constant memory. Takes a byte-order mark, CRLF, blank
// lines and a last line with no newline.
class LineReader {
 public:
  // Reads no more than `size` bytes.
  LineReader(sys::Fd file, std::string name, uint64_t size = std::numeric_limits<uint64_t>::max());

  // Valid until the next call. Fails on a line that is too long for a receipt, and then ends.
  std::optional<std::string_view> next();
  // Of the last line, as in "export.jsonl:12".
  [[nodiscard]] std::string place() const;

 private:
  std::optional<std::string_view> next_raw();
  void fill();

  sys::Fd file_;
  std::string name_;
  uint64_t unread_;
  std::string buffer_;
  size_t start_ = 0;
  uint64_t number_ = 0;
};

}  // namespace runwax::receipt
