#include "runwax/supervisor/terminal_state.hpp"

#include <algorithm>
#include <bit>

#include "runwax/sys/text.hpp"

namespace runwax::supervisor {
namespace {

constexpr unsigned char kEscapeByte = 0x1b;
constexpr unsigned char kCancel = 0x18;
constexpr unsigned char kSubstitute = 0x1a;
constexpr size_t kMaxParameterBytes = 128;

}  // namespace

bool TerminalState::feed(std::string_view bytes) {
  bool redraws = false;
  for (const char letter : bytes) {
    const auto byte = static_cast<unsigned char>(letter);
    // These three end whatever was under way. So a string's terminator is a sequence like another.
    if (byte == kEscapeByte || byte == kCancel || byte == kSubstitute) {
      stage_ = byte == kEscapeByte ? Stage::kEscape : Stage::kGround;
      missing_bytes_ = 0;
    } else if (stage_ == Stage::kGround) {
      take_text(byte);
    } else if (stage_ == Stage::kCommand || stage_ == Stage::kString) {
      stage_ = stage_ == Stage::kCommand && byte == '\a' ? Stage::kGround : stage_;
    } else if (byte >= ' ' && byte <= '~') {
      redraws = (stage_ == Stage::kControl ? take_control(byte) : take_escape(byte)) || redraws;
    }
  }
  return redraws;
}

void TerminalState::take_text(unsigned char byte) {
  const int marks = std::countl_one(byte);
  missing_bytes_ = marks == 1                ? std::max(missing_bytes_ - 1, 0)
                   : marks > 1 && marks <= 4 ? marks - 1
                                             : 0;
  if (byte == '\n' || byte >= ' ' || byte == '\t') {
    is_at_line_start_ = byte == '\n';
  }
}

bool TerminalState::take_escape(unsigned char byte) {
  const bool is_first = stage_ == Stage::kEscape;
  stage_ = byte < '0' ? Stage::kIntermediate : Stage::kGround;
  if (!is_first) {
    return false;
  }
  if (byte == '[') {
    stage_ = Stage::kControl;
    parameters_.clear();
  } else if (byte == ']') {
    stage_ = Stage::kCommand;
  } else if (sys::contains(std::string_view("PX^_k"), static_cast<char>(byte))) {
    stage_ = Stage::kString;
  } else if (byte == 'c') {
    *this = {};
  }
  return byte == 'M' || byte == '8';  // a line up, and back to a saved place
}

bool TerminalState::take_control(unsigned char byte) {
  if (byte < '@') {
    if (parameters_.size() < kMaxParameterBytes) {
      parameters_ += static_cast<char>(byte);
    }
    return false;
  }
  stage_ = Stage::kGround;
  if (parameters_.starts_with('?') && (byte == 'h' || byte == 'l')) {
    set_modes(byte == 'h');
  }
  return sys::contains(std::string_view("AFHdf"), static_cast<char>(byte)) ||
         (byte == 'u' && parameters_.empty());
}

void TerminalState::set_modes(bool on) {
  for (const std::string_view mode : sys::split(std::string_view(parameters_).substr(1), ';')) {
    if (mode == "1049" || mode == "1047" || mode == "47") {
      shows_alternate_screen_ = on;
    } else if (mode == "25") {
      hides_cursor_ = !on;
    }
  }
}

}  // namespace runwax::supervisor
