#pragma once

#include <chrono>
#include <string>

#include "runwax/cell/helper.hpp"
#include "runwax/egress/settings.hpp"
#include "runwax/egress/traffic_clock.hpp"
#include "runwax/receipt/traffic.hpp"

// The program runwax-egress, from the supervisor's side. It is a process of its own so that hostile
// bytes are never parsed beside the signing key, and so that no peer can delay a limit.
//
// It gets the network namespace as descriptor 3, and may get a traffic clock's page as 4. It reads
// its settings, enters a cell, and serves until it is told to finish.
namespace runwax::egress {

inline constexpr int kNamespaceFd = 3;
inline constexpr int kTrafficClockFd = 4;

// The run's /etc/resolv.conf.
std::string resolver_configuration();

class Relay {
 public:
  // Returns at once. The caller has full capabilities over the namespace, whose loopback is up.
  Relay(int network_namespace, const Settings& settings, const TrafficClock& clock);

  // Fails if the relay cannot serve.
  void await_ready();
  // If the relay has failed, the result is empty, and not `complete`.
  receipt::Traffic finish(std::chrono::milliseconds grace);

 private:
  cell::Helper process_;
};

// Its `main`.
int run_relay();

}  // namespace runwax::egress
