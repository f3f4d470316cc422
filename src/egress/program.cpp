#include <grp.h>
#include <sys/capability.h>
#include <sys/prctl.h>

#include <csignal>

#include "runwax/egress/relay.hpp"
#include "runwax/egress/server.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::egress {
namespace {

constexpr uid_t kNobody = 65534;

// The parent writes its next line only after our reply.
std::string read_order() {
  std::string line;
  std::array<char, 4096> piece{};
  while (!line.ends_with('\n')) {
    const ssize_t size =
        sys::retry([&] { return ::read(STDIN_FILENO, piece.data(), piece.size()); });
    if (size <= 0) {
      break;
    }
    line.append(piece.data(), static_cast<size_t>(size));
  }
  return line;
}

void write_reply(const json::Value& reply) {
  sys::write_all(STDOUT_FILENO, json::dump(reply) + '\n');
}

void drop_privileges() {
  if (sys::is_host_root()) {
    sys::check(::setgroups(0, nullptr), "drop the groups");
    sys::check(::setresgid(kNobody, kNobody, kNobody), "become the group nobody");
    sys::check(::setresuid(kNobody, kNobody, kNobody), "become the user nobody");
  }
  cap_t none = ::cap_init();
  sys::check(::cap_set_proc(none), "drop the capabilities");
  ::cap_free(none);
  sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
  sys::check(::prctl(PR_SET_DUMPABLE, 0, 0, 0, 0), "forbid dumps");
}

void serve_one_run() {
  // First, while no descriptor of our own can have that number.
  TrafficClock clock = TrafficClock::is_page(kTrafficClockFd)
                           ? TrafficClock(sys::Fd(kTrafficClockFd))
                           : TrafficClock();
  const json::Document order("settings", read_order());
  Settings settings = Settings::from_json(order.root());
  Allowlist allowlist(settings.rules);
  Entrance entrance = make_entrance(sys::Fd(kNamespaceFd).get(), allowlist.endpoints());
  drop_privileges();
  Server server(std::move(settings), std::move(allowlist), std::move(entrance), clock);
  write_reply(json::object());
  server.serve_until_readable(STDIN_FILENO);
  const auto grace = sys::parse_number<uint32_t>(sys::trim(read_order()));
  write_reply(server.finish(std::chrono::milliseconds(grace.value_or(0))));
}

}  // namespace

int run_relay() {
  std::signal(SIGPIPE, SIG_IGN);
  try {
    serve_one_run();
    return 0;
  } catch (const std::exception& error) {
    const std::string reply = json::dump(json::object({{"error", error.what()}})) + '\n';
    return ::write(STDOUT_FILENO, reply.data(), reply.size()) < 0 ? 2 : 1;
  }
}

}  // namespace runwax::egress
