#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "runwax/supervisor/terminal_state.hpp"
#include "runwax/sys/waiting.hpp"

// What the supervisor has to tell a person while the workload has their terminal. A notice is a
// line between the workload's. While a program owns the screen, it is the window's title and a bell
// instead, and the line waits until the program lets go.
namespace runwax::supervisor {

struct Notice {
  std::string topic;                  // a later notice of the same takes its place
  std::function<std::string()> text;  // as of the moment at which it is shown
  std::string afterwards;             // what is left to say once the run has ended, if anything
  bool lapses_at_output = false;
};

class Notices {
 public:
  // For any thread.
  void post(Notice notice);
  void withdraw(const std::string& topic);

  // The rest is for the thread that writes to the terminal.
  //
  // Readable when `take` may have something.
  [[nodiscard]] int fd() const { return stirred_.fd(); }
  [[nodiscard]] sys::Deadline next_look() const;
  // All of the workload's output, as it is written.
  void follow(std::string_view bytes);
  // What is to be written now. `workload` is our end of the workload's stream.
  std::string take(int workload);
  // After its last byte. `more_follows` if lines of ours come next, which must be seen too.
  std::string take_rest(bool more_follows);

 private:
  struct Waiting {
    Notice notice;
    sys::Clock::time_point since = sys::Clock::now();
    bool is_in_title = false;
  };

  [[nodiscard]] bool is_screen_owned(int workload) const;
  std::string as_title();
  std::string restore_title();

  sys::Flag stirred_;
  mutable std::mutex mutex_;
  std::vector<Waiting> waiting_;
  bool is_stirred_ = false;

  TerminalState terminal_;
  sys::Clock::time_point last_output_;
  sys::Clock::time_point last_look_;
  sys::Clock::time_point redraws_until_;
  bool has_title_ = false;
};

}  // namespace runwax::supervisor
