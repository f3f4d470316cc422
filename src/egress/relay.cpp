#include "runwax/egress/relay.hpp"

#include <sys/capability.h>
#include <sys/socket.h>

#include <csignal>

#include "runwax/egress/allowlist.hpp"
#include "runwax/egress/ledger.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/install.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/process.hpp"

namespace runwax::egress {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kStartTimeout{30'000};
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

// It holds nothing of the engine's, and has no variable that could steer its lookups.
void become_relay(const std::string& path, int channel, int network_namespace, int clock_page) {
  // Each may have a number that is about to be taken.
  const int above = kTrafficClockFd + 1;
  const int kept_channel = sys::check(::fcntl(channel, F_DUPFD, above), "copy a descriptor");
  const int kept_network =
      sys::check(::fcntl(network_namespace, F_DUPFD, above), "copy a descriptor");
  const int kept_page = sys::check(::fcntl(clock_page, F_DUPFD, above), "copy a descriptor");
  sys::install_fd(sys::open_file(AT_FDCWD, "/dev/null", O_WRONLY).release(), STDERR_FILENO);
  sys::install_fd(kept_channel, STDIN_FILENO);
  sys::install_fd(kept_channel, STDOUT_FILENO);
  sys::install_fd(kept_network, kNamespaceFd);
  sys::install_fd(kept_page, kTrafficClockFd);
  sys::close_all_except(above, {});
  sys::check(::chdir("/"), "leave the working directory");
  // Out of reach of the terminal's signals.
  sys::check(::setsid(), "start a session");
  sys::reset_signals();
  if (::geteuid() != 0) {
    pass_capabilities_on();
  }
  const std::vector<std::string> arguments{path};
  sys::check(::execve(path.c_str(), sys::c_strings(arguments).data(), sys::c_strings({}).data()),
             "execute {}", path);
}

// If the relay has gone, its reply or the lack of one says why.
void send_line(int channel, std::string line) {
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent =
        sys::retry([&] { return ::send(channel, rest.data(), rest.size(), MSG_NOSIGNAL); });
    if (sent < 0 && errno != EPIPE && errno != ECONNRESET) {
      sys::fail_with(errno, "write to the egress relay");
    }
    rest.remove_prefix(sent < 0 ? rest.size() : static_cast<size_t>(sent));
  }
}

}  // namespace

std::string resolver_configuration() {
  return fmt::format("nameserver {}\n", Address::from_ipv4(kResolverAddress).text());
}

Relay::Relay(int network_namespace, const Settings& settings, const TrafficClock& clock) {
  std::array<int, 2> ends{};
  sys::check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()),
             "make a socket pair");
  channel_.reset(ends[0]);
  sys::Fd theirs(ends[1]);
  const std::string path = sys::helper_path("runwax-egress");
  pid_ = sys::fork_child([&] {
    try {
      become_relay(path, theirs.get(), network_namespace, clock.page());
    } catch (const sys::Error& error) {
      send_line(STDOUT_FILENO, json::dump(json::object({{"error", error.what()}})));
    }
    return 1;
  });
  theirs.reset();
  send_line(channel_.get(), json::dump(settings.to_json()));
}

Relay::~Relay() {
  stop();
}

void Relay::await_ready() {
  sys::with_context("start the egress relay", [&] { read_line(kStartTimeout); });
}

json::Value Relay::finish(milliseconds grace) {
  json::Value summary = Ledger().to_json();
  bool is_complete = false;
  try {
    send_line(channel_.get(), std::to_string(grace.count()));
    const json::Document reply = read_line(grace + kLedgerTimeout);
    for (const std::string& key : std::vector(summary.keys())) {
      summary.set(key, reply.value()[key]);
    }
    is_complete = true;
  } catch (const sys::Error& error) {
    sys::log_warning(fmt::format("the egress relay's counts are lost: {}", error.what()));
  }
  stop();
  summary.set("complete", is_complete);
  return summary;
}

json::Document Relay::read_line(milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  std::string line;
  std::array<char, 4096> piece{};
  while (!line.ends_with('\n')) {
    const auto left = std::chrono::ceil<milliseconds>(deadline - std::chrono::steady_clock::now());
    if (line.size() > kMaxReplyBytes || !sys::wait_readable(channel_.get(), left)) {
      sys::fail("it does not reply as it should");
    }
    const ssize_t size = ::recv(channel_.get(), piece.data(), piece.size(), 0);
    if (size <= 0) {
      sys::fail("it has ended");
    }
    line.append(piece.data(), static_cast<size_t>(size));
  }
  json::Document reply("its reply", std::move(line));
  if (const json::Node error = reply.root()["error"]) {
    sys::fail("{}", error.string());
  }
  return reply;
}

// It is our child, so its pid is its own until it is reaped.
void Relay::stop() noexcept {
  if (pid_ > 0) {
    sys::discard_child(std::exchange(pid_, -1));
  }
}

}  // namespace runwax::egress
