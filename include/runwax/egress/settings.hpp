#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runwax/policy/policy.hpp"

// The orders that the supervisor gives runwax-egress.
namespace runwax::egress {

// The first, and all that the relay knows.
struct Settings {
  static constexpr int kVersion = 1;

  struct Proxy {
    std::string host;
    uint16_t port = 0;
    bool resolves_names = false;
    std::string authorization;  // the header's value, or empty
  };

  std::vector<policy::EgressRule> rules;
  std::optional<Proxy> proxy;
  std::vector<std::string> hidden;  // directories that its cell must not show
};

// The last, to which it replies with the run's traffic.
struct Finish {
  static constexpr int kVersion = 1;

  int64_t grace_ms = 0;  // for what the workload has sent to go out
};

}  // namespace runwax::egress
