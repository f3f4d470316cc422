#pragma once

#include <span>
#include <string>
#include <vector>

#include "runwax/plan/plan.hpp"

// The rules for the ports that a run may open on the host's loopback. For `create`, `check` and the
// supervisor.
namespace runwax::plan {

inline constexpr size_t kMaxPublishedPorts = 32;
// The one port that the workload cannot have, since the egress relay listens there.
inline constexpr uint16_t kRelayPort = 65530;

// Sorted, and each once.
std::vector<PublishedPort> parse_published_ports(std::span<const std::string> words);
// Once the plan has its egress. Throws a Refusal.
void add_published_ports(const std::vector<PublishedPort>& ports, Plan& plan);
// Fails if the rule leads one of these ports of the run's loopback to the host's instead.
void require_unpublished(const policy::EgressRule& rule, std::span<const PublishedPort> ports);

}  // namespace runwax::plan
