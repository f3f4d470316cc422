#include "duties.hpp"

#include <sched.h>
#include <sys/socket.h>

#include "runwax/runtime/id_maps.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/socket.hpp"

namespace runwax::runtime {
namespace {

// As the container's mount namespace has it, with the mounts that were made there so far.
sys::Fd open_source_in(pid_t process, const spec::Mount& mount) {
  const sys::Root root(sys::open_file(AT_FDCWD, fmt::format("/proc/{}/root", process), O_PATH));
  return root.open(mount.source, O_PATH | (mount.options.links.bind_source ? O_NOFOLLOW : 0));
}

// The kernel clones a mount only for a member of its namespace.
sys::Fd clone_mount_in(pid_t process, int source, sys::Depth depth) {
  const std::pair<sys::Fd, sys::Fd> ends = sys::make_socket_pair();
  sys::run_in_child([&] {
    const sys::Fd mounts =
        sys::open_file(AT_FDCWD, fmt::format("/proc/{}/ns/mnt", process), O_RDONLY);
    sys::check(::setns(mounts.get(), CLONE_NEWNS), "id-map a mount (which takes root)");
    sys::send_with_fds(ends.second.get(), "m", std::array{sys::clone_mount(source, depth).get()});
  });
  return std::move(sys::receive_with_fds(ends.first.get(), 1).fds.at(0));
}

sys::Fd id_mapped_mount(pid_t process, const spec::Mount& mount) {
  const sys::Fd user_namespace =
      mount.id_mappings.empty()
          ? sys::open_file(AT_FDCWD, fmt::format("/proc/{}/ns/user", process), O_RDONLY)
          : make_user_namespace(mount.id_mappings);
  const auto depth_if = [](bool recursive) {
    return recursive ? sys::Depth::kRecursive : sys::Depth::kTop;
  };
  sys::Fd copy = clone_mount_in(process, open_source_in(process, mount).get(),
                                depth_if((mount.options.flags & MS_REC) != 0));
  if (!sys::try_change_mount(copy.get(),
                             {.set = MOUNT_ATTR_IDMAP, .user_namespace = user_namespace.get()},
                             depth_if(mount.options.id_map == spec::IdMapDepth::kRecursive))) {
    sys::fail_with(errno, "id-map {} (which takes root, and a filesystem that supports it)",
                   mount.source);
  }
  // Nothing may propagate back to the host unasked.
  if (mount.options.propagation.empty() || (mount.options.propagation[0] & MS_SHARED) == 0) {
    sys::change_mount(copy.get(), {.propagation = MS_SLAVE}, sys::Depth::kRecursive);
  }
  return copy;
}

}  // namespace

sys::Fd open_mount_source(pid_t process, const spec::Mount& mount) {
  return sys::with_context(fmt::format("{}: mount {}", mount.key, mount.destination), [&] {
    if (mount.options.id_map != spec::IdMapDepth::kNone) {
      return id_mapped_mount(process, mount);
    }
    // A clone made there keeps the flags that the kernel locked; one made here would not.
    return open_source_in(process, mount);
  });
}

void send_seccomp_listener(const spec::Config& config, json::Value state, pid_t process,
                           int listener) {
  const spec::Seccomp profile = config.seccomp.value_or(spec::Seccomp{});
  json::Value message = json::object(
      {{"ociVersion", spec::kOciVersion}, {"fds", json::array({"seccompFd"})}, {"pid", process}});
  if (!profile.listener_metadata.empty()) {
    message.add("metadata", profile.listener_metadata);
  }
  message.add("state", std::move(state));
  sys::with_context("linux.seccomp.listenerPath: failed to connect with seccomp agent", [&] {
    sys::send_with_fds(sys::connect_socket(profile.listener_path, SOCK_STREAM).get(),
                       json::dump(message), std::array{listener});
  });
}

}  // namespace runwax::runtime
