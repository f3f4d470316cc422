#pragma once

#include "runwax/runtime/container.hpp"

// systemd's readiness protocol. The container gets a socket of ours, never the host's. A planned
// run gets none, and is ready once it has started. For `runwax` and `runwax-plan`.
namespace runwax::runtime {

// Adds the mount and the variable, unless the container is to have a supervisor.
void offer_notify_socket(const state::Entry& entry, spec::Config& config);

class NotifyRelay {
 public:
  // Listens, if the container was created with NOTIFY_SOCKET set.
  explicit NotifyRelay(const Container& container);

  // -1 if there is nothing to wait for.
  [[nodiscard]] int fd() const { return socket_.get(); }
  // Reads one message. Once it says READY, tells the host, with `main` as the service's process.
  void relay(pid_t main);
  // For a planned run that has started, tells the host at once.
  void speak_for_run(pid_t main) const;
  // Relays until the container is ready or has ended.
  void wait(const Container& container);

 private:
  void tell_host(pid_t main) const;

  std::string host_socket_;
  bool is_planned_;
  sys::Fd socket_;
};

}  // namespace runwax::runtime
