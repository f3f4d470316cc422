#include "runwax/changes/encoding.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <memory>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/work.hpp"

namespace runwax::changes {
namespace {

constexpr std::string_view kBase85 =
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
// The first letter of a line says how many bytes it holds.
constexpr std::string_view kLengths = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

[[noreturn]] void fail_on_literal() {
  sys::fail("read the patch: damaged binary content");
}

std::string encode_line(std::string_view bytes) {
  std::string line(1, kLengths[bytes.size() - 1]);
  for (size_t at = 0; at < bytes.size(); at += 4) {
    uint32_t word = 0;
    for (size_t index = at; index < at + 4; ++index) {
      word = word << 8 | (index < bytes.size() ? static_cast<unsigned char>(bytes[index]) : 0U);
    }
    line.append(5, '0');
    for (auto digit = line.rbegin(); word != 0; word /= 85) {
      *digit++ = kBase85[word % 85];
    }
  }
  return line + '\n';
}

std::string decode_line(std::string_view line) {
  const size_t size = kLengths.find(line.front()) + 1;
  if (size == 0 || line.size() != 1 + (size + 3) / 4 * 5) {
    fail_on_literal();
  }
  std::string bytes;
  for (line.remove_prefix(1); !line.empty(); line.remove_prefix(5)) {
    uint32_t word = 0;
    for (const char digit : line.substr(0, 5)) {
      const size_t value = kBase85.find(digit);
      if (value == std::string_view::npos) {
        fail_on_literal();
      }
      word = word * 85 + static_cast<uint32_t>(value);
    }
    for (int shift = 24; shift >= 0; shift -= 8) {
      bytes += static_cast<char>(word >> shift);
    }
  }
  bytes.resize(size);
  return bytes;
}

// Feeds all of `input` to deflate or inflate, and returns the last status.
int pump(z_stream& stream, int (*step)(z_streamp, int), int flush, std::string_view input,
         const Sink& output) {
  std::array<char, size_t{16} << 10> buffer;  // NOLINT(*-member-init): filled before it is read
  stream.next_in = reinterpret_cast<const Bytef*>(input.data());
  stream.avail_in = static_cast<uInt>(input.size());
  int status = Z_OK;
  stream.avail_out = 0;
  while (stream.avail_out == 0 && status == Z_OK) {
    stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
    stream.avail_out = buffer.size();
    status = step(&stream, flush);
    output({buffer.data(), buffer.size() - stream.avail_out});
  }
  return status;
}

using StreamEnd = std::unique_ptr<z_stream, int (*)(z_streamp)>;

// All else that Unicode's case folding turns into ASCII letters.
constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kFoldsToAscii{
    {{"\u00df", "ss"},
     {"\u017f", "s"},
     {"\u1e9e", "ss"},
     {"\u212a", "k"},
     {"\ufb00", "ff"},
     {"\ufb01", "fi"},
     {"\ufb02", "fl"},
     {"\ufb03", "ffi"},
     {"\ufb04", "ffl"},
     {"\ufb05", "st"},
     {"\ufb06", "st"}}};

}  // namespace

Content Content::of_text(std::string text) {
  return {text.size(), [kept = std::move(text)](const Sink& sink) { sink(kept); }};
}

Content Content::of_range(int fd, uint64_t offset, uint64_t size) {
  return {size, [=](const Sink& sink) {
            if (views::read_range(fd, offset, size, sink) != size) {
              sys::fail("a file became shorter while it was read");
            }
          }};
}

Content Content::of_file_beneath(int directory, std::string path, uint64_t size) {
  return {size, [directory, path = std::move(path), size](const Sink& sink) {
            of_range(views::try_open_regular(directory, path).get(), 0, size).read(sink);
          }};
}

digest::Digest digest_of_file(int file) {
  views::Progress progress("checking the change set",
                           static_cast<uint64_t>(sys::stat_fd(file).st_size));
  digest::Hasher hasher;
  views::read_range(file, 0, UINT64_MAX, [&](std::string_view bytes) {
    hasher.update(bytes);
    progress.advance(bytes.size());
  });
  return hasher.finish();
}

std::string Content::text() const {
  std::string whole;
  whole.reserve(size);
  read([&](std::string_view bytes) { whole += bytes; });
  return whole;
}

void BufferedFile::write(std::string_view bytes) {
  held_ += bytes;
  if (held_.size() >= size_t{64} << 10) {
    flush();
  }
}

void BufferedFile::flush() {
  sys::write_all(fd_, held_);
  held_.clear();
}

std::string blob_id(const Content& content, size_t id_size) {
  git::BlobHasher hasher(content.size, id_size);
  content.read([&](std::string_view bytes) { hasher.update(bytes); });
  return hasher.finish();
}

std::string without_case(std::string_view text) {
  std::string plain = sys::lower_case(text);
  for (const auto& [letter, ascii] : kFoldsToAscii) {
    for (size_t at = plain.find(letter); at != std::string::npos; at = plain.find(letter, at)) {
      plain.replace(at, letter.size(), ascii);
    }
  }
  return plain;
}

void write_literal(const Content& content, const Sink& output) {
  z_stream stream{};
  if (deflateInit(&stream, Z_BEST_SPEED) != Z_OK) {
    sys::fail("compress a file: zlib failed");
  }
  const StreamEnd end(&stream, deflateEnd);
  std::string pending;
  const Sink encode = [&](std::string_view bytes) {
    pending += bytes;
    size_t at = 0;
    for (; pending.size() - at >= kLengths.size(); at += kLengths.size()) {
      output(encode_line(std::string_view(pending).substr(at, kLengths.size())));
    }
    pending.erase(0, at);
  };
  content.read([&](std::string_view bytes) { pump(stream, deflate, Z_NO_FLUSH, bytes, encode); });
  if (pump(stream, deflate, Z_FINISH, {}, encode) != Z_STREAM_END) {
    sys::fail("compress a file: zlib failed");
  }
  if (!pending.empty()) {
    output(encode_line(pending));
  }
}

void read_literal(const std::function<std::string_view()>& next_line, const Sink& output) {
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) {
    sys::fail("expand a file: zlib failed");
  }
  const StreamEnd end(&stream, inflateEnd);
  int status = Z_OK;
  for (std::string_view line = next_line(); !line.empty(); line = next_line()) {
    if (status != Z_OK && status != Z_BUF_ERROR) {
      fail_on_literal();
    }
    status = pump(stream, inflate, Z_NO_FLUSH, decode_line(line), output);
  }
  if (status != Z_STREAM_END) {
    fail_on_literal();
  }
}

}  // namespace runwax::changes
