#pragma once

#include <string>
#include <vector>

#include "runwax/json/document.hpp"

// Lists of any bytes, such as paths and patterns, as printable JSON that gives the same bytes back.
// For any process.
namespace runwax::json {

Value escaped(const std::vector<std::string>& texts);
// Empty for an absent node.
std::vector<std::string> unescaped(const Node& list);

}  // namespace runwax::json
