#pragma once

#include <optional>
#include <string>
#include <string_view>

// The base64 of envelopes. For any process that writes or reads receipts.
namespace runwax::receipt {

std::string to_base64(std::string_view bytes);
// Nothing unless `text` is exactly what `to_base64` writes.
std::optional<std::string> from_base64(std::string_view text);

// As DSSE allows: in the standard or the URL-safe alphabet, with or without padding.
std::optional<std::string> from_either_base64(std::string text);

}  // namespace runwax::receipt
