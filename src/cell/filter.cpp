#include "filter.hpp"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>

#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cell {
namespace {

// Each list has the names of every architecture.
constexpr std::string_view kForAll =
    "read readv pread64 write writev sendmsg recvmsg lseek _llseek close getdents64 "
    "open openat openat2 readlink readlinkat access faccessat faccessat2 "
    "stat stat64 lstat lstat64 fstat fstat64 newfstatat fstatat64 statx fstatfs fstatfs64 "
    "brk mmap mmap2 mprotect mremap munmap madvise "
    "futex futex_time64 set_robust_list rseq sched_getaffinity sched_yield exit exit_group "
    "rt_sigaction rt_sigprocmask rt_sigreturn restart_syscall "
    "clock_gettime clock_gettime64 clock_nanosleep gettimeofday time getrandom sysinfo uname "
    "getpid gettid getuid getuid32 geteuid geteuid32 getgid getgid32 getegid getegid32";
// Also what the modules of getaddrinfo use to ask their daemons.
constexpr std::string_view kForNetwork =
    "bind connect accept4 shutdown getsockname getpeername getsockopt setsockopt "
    "send sendto sendmmsg recv recvfrom pipe2 splice poll ppoll ppoll_time64 pselect6 "
    "epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 timerfd_create timerfd_settime";

scmp_arg_cmp is(unsigned argument, int value) {
  return {argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, static_cast<uint32_t>(value)};
}

void require_filtered(int result) {
  if (result < 0) {
    sys::fail_with(-result, "load a seccomp filter");
  }
}

}  // namespace

void load_filter(const Cell& cell) {
  // On ENOSYS a library falls back to an older call, as from clone3, whose flags we cannot see.
  const std::unique_ptr<void, void (*)(void*)> filter(::seccomp_init(SCMP_ACT_ERRNO(ENOSYS)),
                                                      ::seccomp_release);
  const auto allow = [&](std::string_view names, std::vector<scmp_arg_cmp> when = {}) {
    for (const std::string_view name : sys::split(names, ' ')) {
      require_filtered(::seccomp_rule_add_array(
          filter.get(), SCMP_ACT_ALLOW, ::seccomp_syscall_resolve_name(std::string(name).c_str()),
          static_cast<unsigned>(when.size()), when.data()));
    }
  };
  allow(kForAll);
  const uint32_t native = ::seccomp_arch_native();
  const unsigned clone_flags = native == SCMP_ARCH_S390X || native == SCMP_ARCH_S390 ? 1 : 0;
  allow("clone", {{clone_flags, SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD}});
  allow("tgkill", {is(0, ::getpid())});
  allow("prlimit64", {is(0, 0)});
  // Not F_SETOWN, with which the kernel would signal another process.
  for (const int command : {F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_SETPIPE_SZ}) {
    allow("fcntl fcntl64", {is(1, command)});
  }
  if (cell.reads_any_file) {
    allow("chmod fchmodat");
  }
  if (cell.has_network) {
    allow(kForNetwork);
    for (const int family : {AF_INET, AF_INET6, AF_UNIX}) {
      allow("socket", {is(0, family)});
    }
    allow("socket", {is(0, AF_NETLINK), is(2, NETLINK_ROUTE)});
    for (const int request : {FIONREAD, SIOCGIFINDEX}) {
      allow("ioctl", {is(1, request)});
    }
  }
  require_filtered(::seccomp_load(filter.get()));
}

}  // namespace runwax::cell
