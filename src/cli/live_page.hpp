#pragma once

#include "full_screen.hpp"
#include "live_view.hpp"

// `watch` for a terminal: a view laid out on one screen. For `runwax-plan`.
namespace runwax::cli {

std::vector<ScreenLine> lay_out_page(const LiveView& view, ScreenSize size);

}  // namespace runwax::cli
