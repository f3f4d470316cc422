#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// PEM (RFC 7468), the form of the operator's keys and certificates. For any process.
namespace runwax::site {

struct PemBlock {
  std::string label;
  std::optional<std::string> der;  // nothing if the block is damaged, or has no end
};

// Text around the blocks is passed over.
std::vector<PemBlock> read_pem_blocks(std::string_view text);
// What is inside the SEQUENCE with which `der` begins.
std::optional<std::string_view> inside_sequence(std::string_view der);
// Blanks and line ends may stand anywhere.
std::optional<std::string> from_base64_lines(std::string_view text);

}  // namespace runwax::site
