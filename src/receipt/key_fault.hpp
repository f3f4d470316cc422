#pragma once

#include <string>
#include <string_view>

#include "runwax/sys/error.hpp"

// How the parsers of keys fail, so that a caller can give a remedy of its own. For any process.
namespace runwax::receipt {

struct KeyFault : sys::Error {
  KeyFault(const std::string& its_cause, std::string_view remedy)
      : Error(fmt::format("{}; {}", its_cause, remedy)), cause(its_cause) {}

  std::string cause;
};

}  // namespace runwax::receipt
