#pragma once

#include <functional>

#include "runwax/runtime/container.hpp"
#include "runwax/runtime/options.hpp"
#include "runwax/sys/message.hpp"

// The runtime's side of the talk with a process that it is making. For `runwax` and `runwax-plan`.
namespace runwax::runtime {

// A child that is running a launch, as the runtime sees it. Unless it is released, it is killed.
class PendingProcess {
 public:
  // The runtime's part in the steps that need one.
  struct Duties {
    std::function<void()> at_pause;
    std::function<sys::Fd(size_t mount_index)> open_source;
    std::function<void(int listener)> pass_listener;
  };

  explicit PendingProcess(launch::Launch launch);
  PendingProcess(const PendingProcess&) = delete;
  PendingProcess& operator=(const PendingProcess&) = delete;
  ~PendingProcess();

  [[nodiscard]] pid_t pid() const { return pid_; }
  // The master, if the process opened one.
  [[nodiscard]] sys::Fd& terminal() { return terminal_; }

  void proceed() const;
  // Fails with the process's own error, if it gives up.
  void await_ready(const Duties& duties);
  // Writes the pid file and sends the descriptors that the caller asked for.
  void announce(const ProcessOptions& options, std::string_view kind);
  // For a process that does not wait for `start`: lets it run, and waits until it has executed.
  void run_now(bool supervised);
  void release() { released_ = true; }

 private:
  pid_t pid_ = 0;
  sys::Fd channel_;
  sys::Fd terminal_;
  bool released_ = false;
};

// Judges what a process reported when it was let run. One that executes falls silent, but a
// supervised one must be confirmed.
void require_execution(const std::optional<sys::Message<launch::Signal>>& report, bool supervised);

// Lets a process that is not root reopen /dev/stdout, if these are pipes.
void give_pipes_to_user(pid_t process, uid_t uid, const std::array<int, 3>& stdio);

}  // namespace runwax::runtime
