#pragma once

#include <chrono>
#include <string>

#include "runwax/egress/conversation.hpp"
#include "runwax/egress/traffic_clock.hpp"
#include "runwax/receipt/traffic.hpp"

// The program runwax-egress, from the supervisor's side. It is a process of its own so that hostile
// bytes are never parsed beside the signing key, and so that no peer can delay a limit.
//
// It gets the network namespace as descriptor 3, and a traffic clock's page as 4. It reads its
// settings, enters a cell, and serves until it is told to finish.
namespace runwax::egress {

inline constexpr int kNamespaceFd = 3;
inline constexpr int kTrafficClockFd = 4;
inline constexpr int kFirstOtherFd = 5;

// Its one argument.
inline constexpr const char* kRelayRole = "relay";      // carries connections out of the run
inline constexpr const char* kPublishRole = "publish";  // carries the host's into it
// Adds the redirections of a later rule, for which the relay has given up the right, and exits.
inline constexpr const char* kRedirectRole = "redirect";

// The run's /etc/resolv.conf.
std::string resolver_configuration();

// In either of the first two roles, for one thread at a time. It dies with the thread that made it.
class Relay {
 public:
  // Returns at once. `descriptors` begin with the two above. The caller has full capabilities over
  // the namespace, whose loopback is up.
  Relay(const char* role, const std::vector<int>& descriptors, const Settings& settings);

  // Each fails if the relay cannot serve.
  void await_ready();
  void allow(const policy::EgressRule& rule, int network_namespace);
  receipt::Traffic traffic();

  // Empty if the relay has failed.
  Backlog drain(std::chrono::milliseconds time) { return conversation_.drain(time); }
  // If the relay has failed, the result is empty, and not `complete`.
  receipt::Traffic finish();

 private:
  cell::Helper process_;
  Conversation<receipt::Traffic> conversation_{process_};
};

// Its `main`.
int run_egress(std::string_view role);

}  // namespace runwax::egress
