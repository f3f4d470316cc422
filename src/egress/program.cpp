#include <sched.h>

#include <csignal>

#include "runwax/cell/cell.hpp"
#include "runwax/egress/relay.hpp"
#include "runwax/egress/server.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::egress {
namespace {

constexpr int kMaxLinks = 8;
// Where getaddrinfo finds its settings, its modules, and the daemons that those ask. They are
// directories, because a file may be replaced while we serve.
constexpr std::string_view kPlacesForLookups =
    "/etc /usr/etc /lib /lib64 /usr/lib /usr/lib64 /usr/local/lib /nix/store /gnu/store "
    "/var/run/nscd /run/systemd/resolve /run/NetworkManager /run/avahi-daemon "
    "/var/lib/sss/pipes /var/lib/libvirt/dnsmasq";

// Adds the directory of each file that a chain of symlinks leads to.
void add_link_targets(std::string path, std::vector<std::string>& places) {
  for (int links = 0; links < kMaxLinks; ++links) {
    const sys::Fd link = sys::try_open(AT_FDCWD, path, O_PATH | O_NOFOLLOW);
    if (!link || !S_ISLNK(sys::stat_fd(link.get()).st_mode) || ::access(path.c_str(), F_OK) != 0) {
      return;
    }
    const std::string directory = sys::real_path(sys::parent_path(path));
    path = sys::clean_path(sys::resolve_path(directory, sys::read_link(link.get(), "")));
    // These have the sockets of the user's bus and engine, which would run anything for us.
    const std::string parent = sys::parent_path(path);
    places.push_back(parent == "/" || parent == "/run" || parent == "/var/run" ? path : parent);
  }
}

// It sees no file.
cell::Cell bare_cell() {
  return {.has_network = true, .user = cell::nobody_for_root()};
}

cell::Cell cell_for_lookups(const Settings& settings) {
  cell::Cell bounds = bare_cell();
  bounds.hidden = settings.hidden;
  for (const std::string_view place : sys::split(kPlacesForLookups, ' ')) {
    bounds.readable.emplace_back(place);
  }
  for (const char* file : {"/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"}) {
    add_link_targets(file, bounds.readable);
  }
  std::erase_if(bounds.readable,
                [](const std::string& path) { return ::access(path.c_str(), F_OK) != 0; });
  return bounds;
}

void follow_orders(Server& server) {
  using std::chrono::milliseconds;
  cell::reply(true);
  for (bool is_paused = false;;) {
    if (!is_paused) {
      server.serve_until_readable(STDIN_FILENO);
    }
    const auto order = cell::read_order<Order>();
    is_paused = order.allow.has_value();
    if (order.allow) {
      cell::reply(server.allow(*order.allow));
    } else if (order.drain_ms) {
      cell::reply(server.drain(milliseconds(*order.drain_ms)));
    } else if (order.finish) {
      return cell::reply(server.finish());
    } else {
      cell::reply(server.traffic());
    }
  }
}

void enter_network() {
  sys::check(::setns(sys::Fd(kNamespaceFd).get(), CLONE_NEWNET),
             "enter the run's network namespace");
}

void relay() {
  TrafficClock clock{sys::Fd(kTrafficClockFd)};
  auto settings = cell::read_order<Settings>();
  Allowlist allowlist(settings.rules);
  Entrance entrance = make_entrance(
      sys::Fd(kNamespaceFd).get(),
      settings.nameserver.value_or(Address::from_ipv4(kResolverAddress)), allowlist.endpoints());
  cell::enter(cell_for_lookups(settings));
  Server server(std::move(settings), std::move(allowlist), std::move(entrance), clock);
  follow_orders(server);
}

// Of the host's network it has the listeners alone.
void publish() {
  TrafficClock clock{sys::Fd(kTrafficClockFd)};
  auto settings = cell::read_order<Settings>();
  Entrance entrance;
  for (const auto& [listener, port] : json::or_default(settings.published)) {
    entrance.listeners.push_back({sys::Fd(listener), port});
  }
  enter_network();
  cell::enter(bare_cell());
  Server server(std::move(settings), Allowlist({}), std::move(entrance), clock);
  follow_orders(server);
}

void redirect() {
  enter_network();
  widen_entrance(cell::read_order<Redirections>().endpoints);
  cell::reply(true);
}

}  // namespace

int run_egress(std::string_view role) {
  std::signal(SIGPIPE, SIG_IGN);
  if (role == kRedirectRole) {
    return cell::reply_to_failure(redirect);
  }
  return cell::reply_to_failure(role == kPublishRole ? publish : relay);
}

}  // namespace runwax::egress
