#include "runwax/supervisor/session.hpp"

#include <csignal>

#include "runwax/json/document.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/procfs.hpp"

namespace runwax::supervisor {
namespace {

// For an engine that still reads, though the guard has gone or the run's time is up.
constexpr std::chrono::seconds kTimeToDeliver{2};
// Engines kill sooner. A process that has gone on for longer took the signal for something else.
constexpr std::chrono::seconds kTimeToHeedStop{30};

}  // namespace

void Session::note(sys::Message<messages::Link>& message) {
  if (message.kind == messages::Link::kBorn) {
    pidfd_ = std::move(message.fds.at(0));
  } else if (message.kind == messages::Link::kSelfTests) {
    self_tests_ = json::deserialize<messages::SelfTests>("the self-tests", message.text);
  } else if (message.kind == messages::Link::kResized && pump_) {
    pump_->copy_window_size();
  } else if (message.kind == messages::Link::kEnded) {
    status_ = {static_cast<int>(message.value)};
  } else if (message.kind == messages::Link::kInterrupted) {
    asked_to_stop_at_ = sys::Clock::now();
    if (!status_ && !interruption_) {
      interruption_ = static_cast<int>(message.value);
    }
  } else if (message.kind == messages::Link::kFailed) {
    guards_failure_ = message.text;
  }
}

std::optional<sys::Message<messages::Link>> Session::await(messages::Link wanted,
                                                           sys::Deadline deadline) {
  while (!guard_is_gone_ && (!status_ || wanted == messages::Link::kEmptied) &&
         sys::first_readable({link_.get()}, deadline) >= 0) {
    auto message = sys::receive_message<messages::Link>(link_.get());
    guard_is_gone_ = !message;
    if (message) {
      note(*message);
      if (message->kind == wanted) {
        return message;
      }
    }
  }
  return std::nullopt;
}

bool Session::is_called_off() {
  await(messages::Link::kEmptied, sys::Clock::now());  // takes whatever has come
  return guard_is_gone_ ||
         (asked_to_stop_at_ && sys::Clock::now() < *asked_to_stop_at_ + kTimeToHeedStop);
}

void Session::tell(messages::Link word, int64_t value, std::string_view text) const {
  try {
    sys::send_message(link_.get(), word, value, text);
  } catch (const sys::Error& error) {
    if (error.code() != EPIPE && error.code() != ECONNRESET) {
      throw;
    }
  }
}

void Session::kill() const {
  if (pidfd_) {
    sys::send_signal(pidfd_.get(), SIGKILL);
  }
}

StreamPump& Session::pump() {
  if (!pump_) {
    sys::fail("the process has no streams");
  }
  return *pump_;
}

void Session::release(const policy::Stdin& input) {
  pump().copy_window_size();
  tell(messages::Link::kRelease);
  pump().start_input(input);
}

void Session::deliver(const std::string& note, sys::Deadline deadline) {
  const int delivered = pump().deliver(note);
  while (!guard_is_gone_ &&
         sys::first_readable({delivered, link_.get()}, deadline) == link_.get()) {
    guard_is_gone_ = !sys::receive_message<messages::Link>(link_.get());
  }
  sys::first_readable({delivered}, sys::Clock::now() + kTimeToDeliver);
}

pid_t Session::pid() const {
  return sys::pid_of(sys::Procfs().fd(), pidfd_.get());
}

}  // namespace runwax::supervisor
