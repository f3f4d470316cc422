#include "full_screen.hpp"

#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

#include "runwax/cli/verb.hpp"
#include "runwax/sys/error.hpp"

namespace runwax::cli {
namespace {

// The alternate screen, without a cursor. Without wrapping, no character's width can shift a row.
constexpr std::string_view kEnterScreen = "\033[?1049h\033[?25l\033[?7l";
constexpr std::string_view kLeaveScreen = "\033[m\033[?7h\033[?25h\033[?1049l";

sigset_t screen_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGWINCH, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT}) {
    sigaddset(&signals, signal);
  }
  return signals;
}

// Lets a blocked signal do what it would have done.
void suffer(int signal) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  ::kill(::getpid(), signal);
  ::sigprocmask(SIG_UNBLOCK, &one, nullptr);
  ::sigprocmask(SIG_BLOCK, &one, nullptr);
}

std::string_view first_characters(std::string_view text, size_t count) {
  size_t end = 0;
  while (end < text.size() && ((text[end] & 0xc0) == 0x80 || count-- > 0)) {
    ++end;
  }
  return text.substr(0, end);
}

}  // namespace

size_t ScreenSize::rows_of(const ScreenLine& line) const {
  return line.wraps ? (line.text.size() + columns - 1) / columns : 1;
}

FullScreen::FullScreen() {
  const sigset_t signals = screen_signals();
  signals_.reset(sys::check(::signalfd(-1, &signals, SFD_CLOEXEC), "watch signals"));
  if (termios settings{}; ::tcgetattr(STDIN_FILENO, &settings) == 0) {
    settings_ = settings;
  }
  sys::check(::sigprocmask(SIG_BLOCK, &signals, nullptr), "block signals");
  enter();
}

FullScreen::~FullScreen() {
  leave();
  const sigset_t signals = screen_signals();
  ::sigprocmask(SIG_UNBLOCK, &signals, nullptr);
}

void FullScreen::enter() {
  if (settings_) {
    termios keys = *settings_;
    keys.c_lflag &= ~tcflag_t{ICANON | ECHO};
    keys.c_cc[VMIN] = 1;
    ::tcsetattr(STDIN_FILENO, TCSANOW, &keys);
  }
  print(kEnterScreen);
  shown_.clear();
}

// A terminal that has hung up needs nothing.
void FullScreen::leave() noexcept {
  [[maybe_unused]] const ssize_t written =
      ::write(STDOUT_FILENO, kLeaveScreen.data(), kLeaveScreen.size());
  if (settings_) {
    ::tcsetattr(STDIN_FILENO, TCSANOW, &*settings_);
  }
}

ScreenSize FullScreen::size() {
  winsize window{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) < 0 || window.ws_row == 0 || window.ws_col == 0) {
    return {24, 80};
  }
  return {window.ws_row, window.ws_col};
}

void FullScreen::show(const std::vector<ScreenLine>& lines) {
  const ScreenSize room = size();
  std::string bytes = shown_.empty() ? "\033[2J" : "";
  bool has_shifted = false;
  size_t row = 0;
  for (size_t at = 0; at < lines.size() && row + room.rows_of(lines[at]) <= room.rows; ++at) {
    const ScreenLine& line = lines[at];
    has_shifted =
        has_shifted || at >= shown_.size() || room.rows_of(shown_[at]) != room.rows_of(line);
    if (has_shifted || shown_[at] != line) {
      for (size_t last = row + room.rows_of(line); last > row; --last) {
        bytes += fmt::format("\033[{}H\033[K", last);
      }
      bytes += fmt::format("\033[{}m{}\033[m", line.style,
                           line.wraps ? "\033[?7h" + line.text + "\033[?7l"
                                      : std::string(first_characters(line.text, room.columns)));
    }
    row += room.rows_of(line);
  }
  if (row < room.rows && (has_shifted || lines.size() < shown_.size())) {
    bytes += fmt::format("\033[{}H\033[J", row + 1);
  }
  print(bytes);
  shown_ = lines;
}

bool FullScreen::wait_until(sys::Clock::time_point time) {
  const int woken = sys::first_readable({signals_.get(), settings_ ? STDIN_FILENO : -1}, time);
  if (woken == STDIN_FILENO) {
    char key = 0;
    if (::read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q') {
      return false;
    }
  } else if (signalfd_siginfo info{}; woken >= 0 && ::read(woken, &info, sizeof info) > 0) {
    const auto signal = static_cast<int>(info.ssi_signo);
    if (signal != SIGWINCH && signal != SIGCONT) {
      leave();
      suffer(signal);
      enter();
    }
    shown_.clear();
  }
  return true;
}

}  // namespace runwax::cli
