#pragma once

#include <optional>

#include "link.hpp"
#include "relay.hpp"
#include "runwax/sys/message.hpp"
#include "runwax/sys/process.hpp"

namespace runwax::planned {

// The supervisor's side of one guard and its process.
class Session {
 public:
  explicit Session(sys::Fd link) : link_(std::move(link)) {}

  // Nothing if the guard has gone, the deadline has passed, or the process ended first.
  std::optional<sys::Message<Word>> await(Word wanted, Deadline deadline = {});
  // A guard that has gone needs no orders. Any other failure is an error.
  void tell(Word word, int64_t value = 0, std::string_view text = {}) const;
  void kill() const;

  void carry(Streams streams, Meter& meter, const SecretTexts& secrets) {
    relay_.emplace(std::move(streams), meter, secrets);
  }
  [[nodiscard]] Relay& relay();
  void release(const policy::Stdin& input);
  // Waits until the engine has the rest of the output, for as long as the guard lives.
  void deliver(const std::string& note, Deadline deadline);

  // Adds what the process has said of itself to what the hook expects of it.
  [[nodiscard]] json::Value complete(json::Value expected_process) const;
  [[nodiscard]] pid_t pid() const;
  // Nothing if the guard did not live to report it.
  [[nodiscard]] const std::optional<sys::ExitStatus>& status() const { return status_; }
  // The first signal that asked the process to stop.
  [[nodiscard]] std::optional<int> interruption() const { return interruption_; }
  // Empty unless the guard gave up.
  [[nodiscard]] const std::string& guards_failure() const { return guards_failure_; }
  [[nodiscard]] bool guard_is_gone() const { return guard_is_gone_; }

 private:
  void note(sys::Message<Word>& message);

  sys::Fd link_;
  sys::Fd pidfd_;
  json::Value self_tests_;
  std::optional<Relay> relay_;
  std::optional<sys::ExitStatus> status_;
  std::optional<int> interruption_;
  std::string guards_failure_;
  bool guard_is_gone_ = false;
};

}  // namespace runwax::planned
