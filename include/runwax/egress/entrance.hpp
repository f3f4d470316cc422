#pragma once

#include <optional>
#include <vector>

#include "runwax/egress/allowlist.hpp"
#include "runwax/sys/fd.hpp"

// What is made inside the run's network namespace.
namespace runwax::egress {

// The one port that the workload cannot have. A listener on an allowed port itself would make the
// workload's own bind of 0.0.0.0 fail there, so the kernel redirects each allowed endpoint here.
inline constexpr uint16_t kEntrancePort = 65530;

// Non-blocking sockets. They stay in that namespace wherever they are used.
struct Entrance {
  sys::Fd resolver;
  std::vector<sys::Fd> listeners;
  sys::Fd rebuffs;  // sees the kernel refuse connections to other ports
};

// Needs CAP_SYS_ADMIN, CAP_NET_ADMIN and CAP_NET_RAW. The caller stays in its own namespace.
Entrance make_entrance(int network_namespace, const std::vector<AllowedEndpoint>& endpoints);

// Where the workload meant an accepted connection to go.
std::optional<Endpoint> intended_place(int connection);
// The next place that `rebuffs` saw refused. Nothing if there is none yet.
std::optional<Endpoint> next_rebuff(int rebuffs);

// The netlink requests of `make_entrance`, which act on the calling thread's namespace.
void add_loopback_address(const Address& address);
void redirect_to_entrance(const std::vector<AllowedEndpoint>& endpoints);

}  // namespace runwax::egress
