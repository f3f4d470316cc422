#pragma once

#include <optional>
#include <string>
#include <string_view>

// ECDSA on the curve P-256, with SHA-256, as outside signers use it. For any process. A point is
// its two numbers, and so is a bare signature.
namespace runwax::receipt::p256 {

inline constexpr size_t kNumberBytes = 32;

bool is_on_curve(std::string_view point);
// The signature is in DER.
bool verifies(std::string_view point, std::string_view message, std::string_view signature);
// Nothing unless it has the size of a bare signature.
std::optional<std::string> der_of_bare(std::string_view bare);

}  // namespace runwax::receipt::p256
