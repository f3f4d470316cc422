#include "runwax/runtime/notify.hpp"

#include <sys/mount.h>
#include <sys/socket.h>

#include <algorithm>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/selinux.hpp"
#include "runwax/sys/socket.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/waiting.hpp"

namespace runwax::runtime {
namespace {

constexpr std::chrono::seconds kBarrierTimeout{30};

// systemd must read our message while we still exist, or it cannot tell whose it is.
void wait_until_heard(int host) {
  sys::Pipe barrier = sys::make_pipe();
  sys::send_with_fds(host, "BARRIER=1", std::array{barrier.write.get()});
  barrier.write.reset();
  sys::wait_readable(barrier.read.get(), kBarrierTimeout);
}

}  // namespace

void offer_notify_socket(const state::Entry& entry, spec::Config& config) {
  if (sys::try_stat(entry.fd(), kSupervisorLock)) {
    return;
  }
  const std::string directory = entry.path() + "/notify";
  sys::check(::mkdir(directory.c_str(), 0755), "make {}", directory);
  sys::check(::chmod(directory.c_str(), 0755), "open up {}", directory);
  sys::with_context(directory, [&] { sys::set_label(directory, config.mount_label); });
  config.mounts.push_back(
      {.destination = "/run/notify",
       .source = directory,
       .options = {.flags = MS_BIND | MS_NOSUID | MS_NOEXEC | MS_NODEV | MS_RDONLY},
       .key = "NOTIFY_SOCKET"});
  if (config.process) {
    config.process->env.emplace_back("NOTIFY_SOCKET=/run/notify/notify.sock");
  }
}

NotifyRelay::NotifyRelay(const Container& container)
    : host_socket_(container.record().notify_socket), is_planned_(container.record().supervised) {
  if (host_socket_.empty() || is_planned_) {
    return;
  }
  const std::string path = container.entry().path() + "/notify/notify.sock";
  sys::remove_tree(AT_FDCWD, path);
  socket_ = sys::bind_socket(path, SOCK_DGRAM);
  sys::check(::chmod(path.c_str(), 0777), "open up {}", path);
}

void NotifyRelay::tell_host(pid_t main) const {
  const sys::Fd host = sys::connect_socket(host_socket_, SOCK_DGRAM);
  sys::write_all(host.get(), "READY=1\n");
  sys::write_all(host.get(), fmt::format("MAINPID={}\n", main));
  wait_until_heard(host.get());
}

void NotifyRelay::speak_for_run(pid_t main) const {
  if (host_socket_.empty() || !is_planned_) {
    return;
  }
  try {
    tell_host(main);
  } catch (const sys::Error& error) {
    // The run is under way, and a short one may have ended, with the conmon that listened for it.
    sys::log_warning(fmt::format("NOTIFY_SOCKET: {}", error.what()));
  }
}

void NotifyRelay::relay(pid_t main) {
  std::array<char, 4096> buffer{};
  const ssize_t size = ::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  const auto lines =
      sys::split({buffer.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))}, '\n');
  // Nothing else is passed on: MAINPID and the like would be the container's word about the host.
  if (!sys::contains(lines, "READY=1")) {
    return;
  }
  tell_host(main);
  socket_.reset();
}

void NotifyRelay::wait(const Container& container) {
  speak_for_run(container.pid());
  if (!socket_) {
    return;
  }
  const state::Sighting sighting = container.look();
  // Of a container that has ended, only what it has sent already counts.
  const sys::Deadline deadline = sighting.pidfd ? sys::Deadline() : sys::Clock::now();
  while (socket_ && sys::first_readable({fd(), sighting.pidfd.get()}, deadline) == fd()) {
    relay(container.pid());
  }
}

}  // namespace runwax::runtime
