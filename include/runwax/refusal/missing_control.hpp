#pragma once

#include "runwax/refusal/refusal.hpp"

// The refusal of a control that a template may call optional. `create` gives it, and `check`
// foresees it.
namespace runwax {

inline Refusal missing_control(std::string_view control, std::string_view lack) {
  return {code::kControlMissing, fmt::format("{} cannot be enforced: {}", control, lack),
          fmt::format(R"(see `runwax doctor`, or add "{}" to the template's "optional_controls")",
                      control)};
}

}  // namespace runwax
