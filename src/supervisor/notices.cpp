#include "runwax/supervisor/notices.hpp"

#include <fmt/core.h>
#include <sys/eventfd.h>
#include <termios.h>

#include <algorithm>
#include <utility>

#include "runwax/sys/text.hpp"

namespace runwax::supervisor {
namespace {

using namespace std::chrono_literals;

// A line that is being written gets this long to end, and a program that has left the screen this
// long to leave raw mode too.
constexpr sys::Clock::duration kTimeToSettle = 300ms;
// A program that has moved the cursor back, as progress bars do, is taken to do so again.
constexpr sys::Clock::duration kTimeBetweenRedraws = 2s;

constexpr std::string_view kPushTitle = "\033[22;2t";
constexpr std::string_view kPopTitle = "\033[23;2t";

bool is_raw(int terminal) {
  termios settings{};
  return ::tcgetattr(terminal, &settings) == 0 && (settings.c_lflag & ICANON) == 0;
}

std::string as_notice(const std::string& text) {
  return "runwax: " + sys::printable(text);
}

}  // namespace

void Notices::post(Notice notice) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(waiting_, [&](const Waiting& one) { return one.notice.topic == notice.topic; });
  waiting_.push_back({std::move(notice)});
  is_stirred_ = true;
  stirred_.raise();
}

void Notices::withdraw(const std::string& topic) {
  const std::scoped_lock lock(mutex_);
  if (std::erase_if(waiting_, [&](const Waiting& one) { return one.notice.topic == topic; }) > 0) {
    is_stirred_ = true;
    stirred_.raise();
  }
}

sys::Deadline Notices::next_look() const {
  const std::scoped_lock lock(mutex_);
  if (waiting_.empty()) {
    return {};
  }
  sys::Deadline next;
  for (const auto time :
       {waiting_.front().since + kTimeToSettle, last_output_ + kTimeToSettle, redraws_until_}) {
    next = time > last_look_ ? sys::sooner(next, time) : next;
  }
  return next;
}

void Notices::follow(std::string_view bytes) {
  last_output_ = sys::Clock::now();
  if (const std::scoped_lock lock(mutex_); !bytes.empty()) {
    std::erase_if(waiting_, [](const Waiting& one) { return one.notice.lapses_at_output; });
  }
  if (terminal_.feed(bytes)) {
    redraws_until_ = last_output_ + kTimeBetweenRedraws;
  }
}

bool Notices::is_screen_owned(int workload) const {
  return terminal_.shows_alternate_screen() || terminal_.hides_cursor() ||
         last_look_ < redraws_until_ || is_raw(workload);
}

std::string Notices::take(int workload) {
  const std::scoped_lock lock(mutex_);
  if (eventfd_t count = 0; std::exchange(is_stirred_, false)) {
    ::eventfd_read(stirred_.fd(), &count);
  }
  last_look_ = sys::Clock::now();
  if (!terminal_.is_between_characters()) {
    return {};
  }
  if (waiting_.empty()) {
    return restore_title();
  }
  if (is_screen_owned(workload)) {
    return as_title();
  }
  if (!terminal_.is_at_line_start() && last_look_ < waiting_.front().since + kTimeToSettle) {
    return {};
  }
  std::string lines = restore_title() + (terminal_.is_at_line_start() ? "" : "\r\n");
  for (const Waiting& one : std::exchange(waiting_, {})) {
    lines += as_notice(one.notice.text()) + "\r\n";
  }
  terminal_.feed("\n");
  return lines;
}

// The title, a notification for the terminals that know OSC 9, and the bell.
std::string Notices::as_title() {
  std::string signs;
  for (Waiting& one : waiting_) {
    if (!std::exchange(one.is_in_title, true)) {
      signs += fmt::format("\033]2;{0}\033\\\033]9;{0}\033\\", as_notice(one.notice.text()));
    }
  }
  if (signs.empty()) {
    return {};
  }
  return fmt::format("{}{}\a", std::exchange(has_title_, true) ? "" : kPushTitle, signs);
}

std::string Notices::restore_title() {
  return std::string(std::exchange(has_title_, false) ? kPopTitle : "");
}

std::string Notices::take_rest(bool more_follows) {
  const std::scoped_lock lock(mutex_);
  std::string lines;
  for (const Waiting& one : std::exchange(waiting_, {})) {
    lines += one.notice.afterwards.empty() ? "" : as_notice(one.notice.afterwards) + "\r\n";
  }
  if (lines.empty() && !more_follows && !has_title_) {
    return {};
  }
  // A program that was killed has left the terminal as it was using it.
  std::string rest = terminal_.is_between_characters() ? "" : "\030";
  rest += terminal_.shows_alternate_screen() ? "\033[?1049l" : "";
  rest += terminal_.hides_cursor() ? "\033[?25h" : "";
  rest += restore_title();
  return rest + (lines.empty() || terminal_.is_at_line_start() ? "" : "\r\n") + lines;
}

}  // namespace runwax::supervisor
