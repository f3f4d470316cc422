#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// What a workload's output has made of its terminal, as far as the supervisor must know to put a
// word of its own between those bytes. It follows the parser of DEC's terminals, as xterm does.
namespace runwax::supervisor {

class TerminalState {
 public:
  // Gives whether these bytes moved the cursor back to redraw something.
  bool feed(std::string_view bytes);

  // Outside every escape sequence and character.
  [[nodiscard]] bool is_between_characters() const {
    return stage_ == Stage::kGround && missing_bytes_ == 0;
  }
  [[nodiscard]] bool is_at_line_start() const { return is_at_line_start_; }
  [[nodiscard]] bool shows_alternate_screen() const { return shows_alternate_screen_; }
  [[nodiscard]] bool hides_cursor() const { return hides_cursor_; }

 private:
  enum class Stage : uint8_t { kGround, kEscape, kIntermediate, kControl, kCommand, kString };

  void take_text(unsigned char byte);
  bool take_escape(unsigned char byte);
  bool take_control(unsigned char byte);
  void set_modes(bool on);

  Stage stage_ = Stage::kGround;
  int missing_bytes_ = 0;   // of a character in UTF-8
  std::string parameters_;  // of a control sequence
  bool is_at_line_start_ = true;
  bool shows_alternate_screen_ = false;
  bool hides_cursor_ = false;
};

}  // namespace runwax::supervisor
