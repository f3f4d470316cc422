#include "runwax/cell/cell.hpp"

#include <grp.h>
#include <pthread.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>

#include "filter.hpp"
#include "runwax/cell/landlock.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/root.hpp"

namespace runwax::cell {
namespace {

constexpr size_t kStackBytes = size_t{8} << 20;
constexpr sys::MountChange kReadOnly{MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV};

void bound_memory(uint64_t more) {
  const uint64_t pages = std::stoull(sys::read_file(AT_FDCWD, "/proc/self/statm"));
  rlimit space{};
  sys::check(::getrlimit(RLIMIT_AS, &space), "read the limit on memory");
  space.rlim_cur = space.rlim_max =
      std::min<uint64_t>(space.rlim_cur, pages * static_cast<uint64_t>(::getpagesize()) + more);
  sys::check(::setrlimit(RLIMIT_AS, &space), "limit memory");
  // Otherwise each thread takes as much of it as the caller's `ulimit -s` says.
  pthread_attr_t threads;
  ::pthread_attr_init(&threads);
  ::pthread_attr_setstacksize(&threads, kStackBytes);
  ::pthread_setattr_default_np(&threads);
}

sys::Fd make_empty_directory() {
  return sys::make_filesystem("tmpfs", std::array{sys::FilesystemOption{"mode", "755"}}, 0);
}

// Landlock alone would not do, even where there is one. It cannot allow /etc without /etc/runwax,
// nor a file that is yet to replace /etc/resolv.conf, and it lets a process connect to any socket.
void change_root(const Cell& cell) {
  sys::check(::unshare(CLONE_NEWNS), "make a mount namespace");
  const sys::Fd host = sys::open_directory(AT_FDCWD, "/");
  sys::change_mount(host.get(), {.propagation = MS_SLAVE}, sys::Depth::kRecursive);
  // First, so that each path that leads there finds it covered.
  for (const std::string& path : cell.hidden) {
    sys::attach_mount(make_empty_directory().get(), sys::open_file(AT_FDCWD, path, O_PATH).get());
  }
  std::vector<sys::Fd> copies;
  for (const std::string& path : cell.readable) {
    const sys::Fd source = sys::open_file(AT_FDCWD, path, O_PATH);
    copies.push_back(sys::clone_mount(source.get(), sys::Depth::kRecursive));
    sys::change_mount(copies.back().get(), kReadOnly, sys::Depth::kRecursive);
  }
  const sys::Root root(make_empty_directory());
  sys::attach_mount(root.fd(), host.get());
  ::umask(0);
  for (size_t index = 0; index < copies.size(); ++index) {
    const int copy = copies[index].get();
    const sys::Fd place = S_ISDIR(sys::stat_fd(copy).st_mode)
                              ? root.ensure_directory(cell.readable[index])
                              : root.ensure_file(cell.readable[index]);
    sys::attach_mount(copy, place.get());
  }
  sys::change_mount(root.fd(), kReadOnly, sys::Depth::kTop);
  sys::check(::fchdir(root.fd()), "enter an empty root");
  sys::check(::syscall(SYS_pivot_root, ".", "."), "pivot_root");
  sys::check(::umount2(".", MNT_DETACH), "detach the host's root");
}

void drop_privileges(const Cell& cell) {
  if (const auto id = cell.user) {
    sys::check(::setgroups(0, nullptr), "drop the groups");
    sys::check(::setresgid(*id, *id, *id), "become group {}", *id);
    sys::check(::setresuid(*id, *id, *id), "become user {}", *id);
  }
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  // An engine that itself runs in a container often has only the wider one.
  for (const int capability : {CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH}) {
    if (cell.reads_any_file && sys::has_capability(capability)) {
      sets[0].effective = sets[0].permitted = 1U << capability;
    }
  }
  sys::check(::syscall(SYS_capset, &header, sets.data()), "drop the capabilities");
  sys::check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
  // A change of user resets both.
  sys::check(::prctl(PR_SET_DUMPABLE, 0), "forbid dumps");
  sys::check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "ask to die with the parent");
}

void restrict_files(const Cell& cell) {
  const sys::Fd rules =
      landlock::make_ruleset(landlock::kScopeAbstractSockets | landlock::kScopeSignal);
  landlock::allow_beneath(rules.get(), sys::open_directory(AT_FDCWD, "/").get(), landlock::kToRead);
  for (const int tree : cell.trees) {
    landlock::allow_beneath(rules.get(), tree, landlock::kToRead);
  }
  landlock::enforce(rules.get());
}

}  // namespace

void enter(const Cell& cell) {
  sys::with_context("enter a cell", [&] {
    bound_memory(cell.memory);
    change_root(cell);
    drop_privileges(cell);
    if (landlock::version() > 0) {
      restrict_files(cell);
    }
    load_filter(cell);
  });
}

}  // namespace runwax::cell
