#include "runwax/site/pem.hpp"

#include <fmt/core.h>
#include <nettle/asn1.h>
#include <nettle/base64.h>

#include <cctype>

#include "runwax/sys/text.hpp"

namespace runwax::site {
namespace {

// Beside blanks, OpenSSL forgives the NUL that ends a C string, and a web page's no-break space.
std::string_view without_stray_end(std::string_view line) {
  while (!line.empty() && std::isgraph(static_cast<unsigned char>(line.back())) == 0) {
    line.remove_suffix(1);
  }
  return line;
}

}  // namespace

std::optional<std::string> from_base64_lines(std::string_view text) {
  size_t size = BASE64_DECODE_LENGTH(text.size());
  std::string bytes(size, '\0');
  base64_decode_ctx decoder{};
  base64_decode_init(&decoder);
  if (base64_decode_update(&decoder, &size, reinterpret_cast<uint8_t*>(bytes.data()), text.size(),
                           text.data()) != 1 ||
      base64_decode_final(&decoder) != 1) {
    return std::nullopt;
  }
  bytes.resize(size);
  return bytes;
}

std::vector<PemBlock> read_pem_blocks(std::string_view text) {
  constexpr std::string_view kBegin = "-----BEGIN ";
  constexpr std::string_view kDashes = "-----";
  std::vector<PemBlock> blocks;
  std::optional<std::string> body;  // while inside a block
  for (const std::string_view whole : sys::split(text, '\n')) {
    // Files that were joined may each have begun with a mark.
    const std::string_view line = without_stray_end(sys::without_byte_order_mark(whole));
    if (line.starts_with(kBegin) && line.ends_with(kDashes)) {
      blocks.push_back(
          {std::string(line.substr(kBegin.size(), line.size() - kBegin.size() - kDashes.size()))});
      body.emplace();
    } else if (body && line.starts_with("-----END ")) {
      if (line == fmt::format("-----END {}-----", blocks.back().label)) {
        blocks.back().der = from_base64_lines(*body);
      }
      body.reset();
    } else if (body && (!body->empty() || line.find(':') == std::string_view::npos)) {
      *body += line;  // but for the headers, such as "role: root", that may come first
    }
  }
  return blocks;
}

std::optional<std::string_view> inside_sequence(std::string_view der) {
  constexpr char kSequenceTag = 0x30;
  asn1_der_iterator item{.type = ASN1_SEQUENCE};
  // By its first byte, since Nettle gives other tags values that its enum lacks.
  if (!der.starts_with(kSequenceTag) ||
      asn1_der_iterator_first(&item, der.size(), reinterpret_cast<const uint8_t*>(der.data())) !=
          ASN1_ITERATOR_CONSTRUCTED) {
    return std::nullopt;
  }
  return std::string_view(reinterpret_cast<const char*>(item.data), item.length);
}

}  // namespace runwax::site
