#pragma once

#include <termios.h>

#include <optional>
#include <string>
#include <vector>

#include "runwax/sys/waiting.hpp"

// The whole of the terminal at stdout, for as long as `watch` needs it. It is given back as it was,
// also when a signal ends or suspends the program.
namespace runwax::cli {

struct ScreenLine {
  bool operator==(const ScreenLine&) const = default;

  std::string text;    // printable
  std::string style;   // the parameters of SGR
  bool wraps = false;  // it is ASCII, and must be whole to be copied; others are cut off
};

struct ScreenSize {
  // How many rows the line takes.
  [[nodiscard]] size_t rows_of(const ScreenLine& line) const;

  size_t rows = 0;
  size_t columns = 0;
};

class FullScreen {
 public:
  FullScreen();
  FullScreen(const FullScreen&) = delete;
  FullScreen& operator=(const FullScreen&) = delete;
  ~FullScreen();

  [[nodiscard]] static ScreenSize size();
  // Rewrites only what differs, so that a selection with the mouse lasts.
  void show(const std::vector<ScreenLine>& lines);
  // Returns early if the screen must be drawn anew. False if the person wants to leave.
  bool wait_until(sys::Clock::time_point time);

 private:
  void enter();
  void leave() noexcept;

  sys::Fd signals_;
  std::optional<termios> settings_;  // of stdin, if that is a terminal
  std::vector<ScreenLine> shown_;
};

}  // namespace runwax::cli
