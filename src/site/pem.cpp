#include "runwax/site/pem.hpp"

#include <nettle/asn1.h>
#include <nettle/base64.h>

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::site {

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
    const std::string_view start = sys::without_byte_order_mark(whole);
    const std::string_view line = sys::trim(start);
    if (start.starts_with(kBegin) && line.substr(kBegin.size() - 1).ends_with(kDashes)) {
      blocks.push_back(
          {std::string(line.substr(kBegin.size(), line.size() - kBegin.size() - kDashes.size()))});
      body.emplace();
    } else if (body && start.starts_with("-----END ")) {
      if (line == fmt::format("-----END {}-----", blocks.back().label)) {
        blocks.back().der = from_base64_lines(*body);
      }
      body.reset();
    } else if (body) {
      *body += line;
    }
  }
  return blocks;
}

std::optional<std::string_view> inside_sequence(std::string_view der) {
  asn1_der_iterator item{};
  if (asn1_der_iterator_first(&item, der.size(), reinterpret_cast<const uint8_t*>(der.data())) !=
          ASN1_ITERATOR_CONSTRUCTED ||
      item.type != ASN1_SEQUENCE) {
    return std::nullopt;
  }
  return std::string_view(reinterpret_cast<const char*>(item.data), item.length);
}

}  // namespace runwax::site
