#include <csignal>

#include "runwax/cell/cell.hpp"
#include "runwax/egress/relay.hpp"
#include "runwax/egress/server.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::egress {
namespace {

constexpr uid_t kNobody = 65534;
constexpr int kMaxLinks = 8;
// Where getaddrinfo finds its settings, its modules, and the daemons that those ask. They are
// directories, because a file may be replaced while we serve.
constexpr std::string_view kPlacesForLookups =
    "/etc /usr/etc /lib /lib64 /usr/lib /usr/lib64 /usr/local/lib /nix/store /gnu/store "
    "/var/run/nscd /run/systemd/resolve /run/NetworkManager /run/avahi-daemon "
    "/var/lib/sss/pipes /var/lib/libvirt/dnsmasq";

// The parent writes its next line only after our reply.
template <typename Order>
Order read_order() {
  std::string line;
  std::array<char, 4096> piece{};
  while (!line.ends_with('\n')) {
    const ssize_t size =
        sys::retry([&] { return ::read(STDIN_FILENO, piece.data(), piece.size()); });
    if (size <= 0) {
      sys::fail("the supervisor has gone");
    }
    line.append(piece.data(), static_cast<size_t>(size));
  }
  return json::deserialize<Order>("the order", line);
}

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

cell::Cell cell_for(const Settings& settings) {
  cell::Cell bounds{
      .hidden = settings.hidden,
      .has_network = true,
      .user = sys::is_host_root() ? std::optional(cell::User{kNobody, kNobody}) : std::nullopt};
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

void serve_one_run() {
  // First, while no descriptor of our own can have that number.
  TrafficClock clock = TrafficClock::is_page(kTrafficClockFd)
                           ? TrafficClock(sys::Fd(kTrafficClockFd))
                           : TrafficClock();
  auto settings = read_order<Settings>();
  Allowlist allowlist(settings.rules);
  Entrance entrance = make_entrance(sys::Fd(kNamespaceFd).get(), allowlist.endpoints());
  cell::enter(cell_for(settings));
  Server server(std::move(settings), std::move(allowlist), std::move(entrance), clock);
  cell::reply(true);
  server.serve_until_readable(STDIN_FILENO);
  cell::reply(server.finish(std::chrono::milliseconds(read_order<Finish>().grace_ms)));
}

}  // namespace

int run_relay() {
  std::signal(SIGPIPE, SIG_IGN);
  return cell::reply_to_failure(serve_one_run);
}

}  // namespace runwax::egress
