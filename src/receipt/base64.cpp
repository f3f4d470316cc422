#include "runwax/receipt/base64.hpp"

#include <nettle/base64.h>

#include <algorithm>

#include "runwax/site/pem.hpp"

namespace runwax::receipt {

std::string to_base64(std::string_view bytes) {
  std::string text(BASE64_ENCODE_RAW_LENGTH(bytes.size()), '\0');
  base64_encode_raw(text.data(), bytes.size(), reinterpret_cast<const uint8_t*>(bytes.data()));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::optional<std::string> bytes = site::from_base64_lines(text);
  return bytes && to_base64(*bytes) == text ? std::move(bytes) : std::nullopt;
}

std::optional<std::string> from_either_base64(std::string text) {
  if (text.find('+') == std::string::npos && text.find('/') == std::string::npos) {
    std::replace(text.begin(), text.end(), '-', '+');
    std::replace(text.begin(), text.end(), '_', '/');
  }
  if (!text.ends_with('=')) {
    text.resize((text.size() + 3) / 4 * 4, '=');
  }
  return from_base64(text);
}

}  // namespace runwax::receipt
