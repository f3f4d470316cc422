#include "runwax/plan/publish.hpp"

#include <algorithm>

#include "runwax/refusal/codes.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::plan {

std::vector<PublishedPort> parse_published_ports(std::span<const std::string> words) {
  std::vector<PublishedPort> ports;
  for (const std::string& word : words) {
    const auto port = PublishedPort::parse(word);
    if (port.run == kRelayPort) {
      sys::fail("port {} of a run is kept for the egress relay", port.run);
    }
    const auto same = std::ranges::find(ports, port.host, &PublishedPort::host);
    if (same == ports.end()) {
      ports.push_back(port);
    } else if (*same != port) {
      sys::fail("port {} of the host cannot lead to both {} and {}", port.host, same->run,
                port.run);
    }
  }
  if (ports.size() > kMaxPublishedPorts) {
    sys::fail("has more than the limit of {} ports", kMaxPublishedPorts);
  }
  std::ranges::sort(ports);
  return ports;
}

void add_published_ports(const std::vector<PublishedPort>& ports, Plan& plan) {
  if (!ports.empty() && !plan.allow.publish) {
    throw Refusal(
        code::kPublishDenied,
        fmt::format("the plan publishes port {}, and template {} allows no port", ports.front().run,
                    sys::quoted(plan.template_name)),
        R"(leave out io.runwax.plan.publish, or add "publish" to the template's "allow")");
  }
  // While a proxy on this host is down, the run would get the credentials that other runs send it.
  if (plan.proxy && std::ranges::count(ports, plan.proxy->port, &PublishedPort::host) > 0) {
    throw Refusal(code::kPublishDenied,
                  fmt::format("port {} is that of the policy's proxy", plan.proxy->port),
                  "publish it as another port of the host, with HOST:RUN");
  }
  try {
    for (const auto& [name, rules] : plan.egress) {
      for (const policy::EgressRule& rule : rules) {
        require_unpublished(rule, ports);
      }
    }
  } catch (const sys::Error& error) {
    throw Refusal(code::kPublishDenied, error.what(), "have the server listen on another port");
  }
  plan.publish = ports;
}

void require_unpublished(const policy::EgressRule& rule, std::span<const PublishedPort> ports) {
  const bool is_loopback =
      rule.host == "localhost" || rule.host == "127.0.0.1" || rule.host == "::1";
  if (is_loopback && rule.kind != policy::EgressRule::Kind::kSuffix &&
      std::ranges::count(ports, rule.port, &PublishedPort::run) > 0) {
    sys::fail("port {} of the run is published, and the rule {} would lead it back to the host",
              rule.port, sys::quoted(rule.text()));
  }
}

}  // namespace runwax::plan
