#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>

#include "runwax/egress/settings.hpp"
#include "runwax/egress/traffic_clock.hpp"
#include "runwax/sys/fd.hpp"

// The program runwax-egress, from its parent's side. It is a process of its own so that hostile
// bytes are never parsed beside the signing key, and so that no peer can delay a limit.
//
// It gets the network namespace as descriptor 3, and may get a traffic clock's page as 4. It speaks
// in lines on stdin and stdout. It reads its settings, and writes `{}` or `{"error": ...}`. Then it
// serves until it reads a number of milliseconds of grace, or the end, and writes its ledger.
namespace runwax::egress {

inline constexpr int kNamespaceFd = 3;
inline constexpr int kTrafficClockFd = 4;

// The run's /etc/resolv.conf.
std::string resolver_configuration();

class Relay {
 public:
  // Returns at once. The caller has full capabilities over the namespace, whose loopback is up.
  Relay(int network_namespace, const Settings& settings, const TrafficClock& clock);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  // Fails if the relay cannot serve.
  void await_ready();
  // Ends it, and gives a receipt's `egress`. If the relay has failed, `complete` is false there.
  json::Value finish(std::chrono::milliseconds grace);

 private:
  json::Document read_line(std::chrono::milliseconds timeout);
  void stop() noexcept;

  sys::Fd channel_;
  pid_t pid_ = -1;
};

// Its `main`.
int run_relay();

}  // namespace runwax::egress
