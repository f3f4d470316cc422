#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "runwax/git/names.hpp"
#include "runwax/views/tree.hpp"

// How git writes names, object ids and binary content in a patch. libgit2 does these only for
// whole files in memory, and a change set's files may be larger than that.
namespace runwax::changes {

using views::Sink;

// Bytes that can be read more than once, in pieces.
struct Content {
  static Content of_text(std::string text);
  // Borrows the descriptor.
  static Content of_range(int fd, uint64_t offset, uint64_t size);
  // Opens it for each reading.
  static Content of_file_beneath(int directory, std::string path, uint64_t size);

  [[nodiscard]] std::string text() const;

  uint64_t size = 0;
  std::function<void(const Sink&)> read = [](const Sink&) {};
};

// Gathers small writes. What has not been flushed at the end is lost.
class BufferedFile {
 public:
  explicit BufferedFile(int fd) : fd_(fd) {}

  void write(std::string_view bytes);
  [[nodiscard]] Sink sink() {
    return [this](std::string_view bytes) { write(bytes); };
  }
  void flush();

 private:
  int fd_;
  std::string held_;
};

using git::kSha1IdSize;
using git::quote_name;
using git::take_quoted_name;

std::string blob_id(const Content& content, size_t id_size = kSha1IdSize);
inline bool has_id(const Content& content, std::string_view id) {
  return blob_id(content, id.size()) == id;
}
digest::Digest digest_of_file(int file);

// A name as a filesystem that ignores case compares it with one in ASCII.
std::string without_case(std::string_view text);

// The lines of a `literal` hunk: deflated, in base 85.
void write_literal(const Content& content, const Sink& output);
// `next_line` gives an empty line at the end.
void read_literal(const std::function<std::string_view()>& next_line, const Sink& output);

}  // namespace runwax::changes
