#include "runwax/egress/relay.hpp"

#include <fcntl.h>
#include <sys/capability.h>

#include "runwax/egress/allowlist.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/install.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/process.hpp"

namespace runwax::egress {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kLedgerTimeout{5'000};
constexpr size_t kMaxReplyBytes = size_t{2} << 20;

// A caller that is not uid 0 of its user namespace would lose these at exec.
void pass_capabilities_on() {
  constexpr std::array<cap_value_t, 3> kNeeded{CAP_SYS_ADMIN, CAP_NET_ADMIN, CAP_NET_RAW};
  cap_t own = ::cap_get_proc();
  ::cap_set_flag(own, CAP_INHERITABLE, kNeeded.size(), kNeeded.data(), CAP_SET);
  sys::check(::cap_set_proc(own), "pass capabilities on");
  ::cap_free(own);
  for (const cap_value_t capability : kNeeded) {
    sys::check(::cap_set_ambient(capability, CAP_SET), "pass capabilities on");
  }
}

// It has no variable that could steer its lookups.
void become_relay(int network_namespace, int clock_page) {
  // Each may have a number that is about to be taken.
  const int above = kTrafficClockFd + 1;
  const int kept_network =
      sys::check(::fcntl(network_namespace, F_DUPFD, above), "copy a descriptor");
  const int kept_page = sys::check(::fcntl(clock_page, F_DUPFD, above), "copy a descriptor");
  sys::install_fd(kept_network, kNamespaceFd);
  sys::install_fd(kept_page, kTrafficClockFd);
  sys::close_all_except(above, {});
  sys::reset_signals();
  if (::geteuid() != 0) {
    pass_capabilities_on();
  }
  const std::string path = sys::helper_path("runwax-egress");
  const std::vector<std::string> arguments{path};
  sys::check(::execve(path.c_str(), sys::c_strings(arguments).data(), sys::c_strings({}).data()),
             "execute {}", path);
}

}  // namespace

std::string resolver_configuration() {
  return fmt::format("nameserver {}\n", Address::from_ipv4(kResolverAddress).text());
}

Relay::Relay(int network_namespace, const Settings& settings, const TrafficClock& clock)
    : process_(std::array{network_namespace, clock.page()},
               [&] { become_relay(network_namespace, clock.page()); }) {
  process_.send(settings);
}

void Relay::await_ready() {
  sys::with_context("start the egress relay", [&] { process_.await_ready(); });
}

receipt::Traffic Relay::finish(milliseconds grace) {
  try {
    process_.send(Finish{grace.count()});
    return process_.receive<receipt::Traffic>(grace + kLedgerTimeout, kMaxReplyBytes);
  } catch (const sys::Error& error) {
    sys::log_warning(fmt::format("the egress relay's counts are lost: {}", error.what()));
    return {};
  }
}

}  // namespace runwax::egress
