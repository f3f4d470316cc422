#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <cstring>

#include "runwax/seccomp/filter.hpp"
#include "runwax/seccomp/program.hpp"
#include "runwax/sys/process.hpp"
#include "support.hpp"

namespace runwax::test {
namespace {

using CallArguments = std::array<uint64_t, 6>;

constexpr uint32_t kAllowed = SCMP_ACT_ALLOW;
constexpr uint64_t kUpperBit = uint64_t{1} << 32;

// Runs a program as the kernel would, for ABIs and calls that this machine may lack.
uint32_t verdict(const seccomp::Program& program, uint32_t architecture, int number,
                 const CallArguments& arguments = {}) {
  seccomp_data call{number, architecture == SCMP_ARCH_X32 ? SCMP_ARCH_X86_64 : architecture};
  std::memcpy(call.args, arguments.data(), sizeof call.args);
  uint32_t word = 0;
  for (size_t next = 0;; ++next) {
    const sock_filter& step = program.at(next);
    switch (step.code) {
      case BPF_LD | BPF_W | BPF_ABS:
        std::memcpy(&word, reinterpret_cast<const char*>(&call) + step.k, sizeof word);
        break;
      case BPF_ALU | BPF_AND | BPF_K:
        word &= step.k;
        break;
      case BPF_JMP | BPF_JA:
        next += step.k;
        break;
      case BPF_JMP | BPF_JEQ | BPF_K:
        next += word == step.k ? step.jt : step.jf;
        break;
      case BPF_JMP | BPF_JGT | BPF_K:
        next += word > step.k ? step.jt : step.jf;
        break;
      case BPF_JMP | BPF_JGE | BPF_K:
        next += word >= step.k ? step.jt : step.jf;
        break;
      default:
        REQUIRE(step.code == (BPF_RET | BPF_K));
        return step.k;
    }
  }
}

std::vector<uint32_t> own_abis() {
  if (seccomp_arch_native() == SCMP_ARCH_X86_64) {
    return {SCMP_ARCH_X86_64, SCMP_ARCH_X86, SCMP_ARCH_X32};
  }
  if (seccomp_arch_native() == SCMP_ARCH_AARCH64) {
    return {SCMP_ARCH_AARCH64, SCMP_ARCH_ARM};
  }
  return {seccomp_arch_native()};
}

int number_of(uint32_t abi, const std::string& name) {
  // libseccomp knows i386's own socket calls only as cases of socketcall.
  if (abi == SCMP_ARCH_X86 && (name == "socket" || name == "socketpair")) {
    return name == "socket" ? 359 : 360;
  }
  const int number = seccomp_syscall_resolve_name_arch(abi, name.c_str());
  REQUIRE(number >= 0);
  return number;
}

// The errno of a real call in a child, under the filter if there is one.
int errno_of_call(const seccomp::Filter* filter, long number, const CallArguments& arguments) {
  return sys::wait_for_child(sys::fork_child([&] {
           if (filter != nullptr) {
             seccomp::Program program = filter->program;
             const sock_fprog loaded{static_cast<uint16_t>(program.size()), program.data()};
             if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
                 ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, filter->flags, &loaded) < 0) {
               return 255;
             }
           }
           return ::syscall(number, arguments[0], arguments[1], arguments[2], arguments[3]) < 0
                      ? errno
                      : 0;
         }))
      .shell_code();
}

spec::Seccomp profile_from(const std::string& text) {
  return spec::parse_seccomp(json::Document("test", text).root()).value();
}

spec::Seccomp denying_getpid(uint16_t error) {
  return {.default_action = "SCMP_ACT_ALLOW", .rules = {{{"getpid"}, "SCMP_ACT_ERRNO", error}}};
}

void check_what_no_plan_changes(const seccomp::Program& program, uint32_t abi) {
  const int clone3 = number_of(abi, "clone3");
  const auto call = [&](const std::string& name, const CallArguments& arguments = {}) {
    return verdict(program, abi, number_of(abi, name), arguments);
  };
  for (const std::string name :
       {"add_key", "request_key", "keyctl", "bpf", "perf_event_open", "userfaultfd",
        "io_uring_setup", "io_uring_enter", "io_uring_register", "open_by_handle_at", "init_module",
        "finit_module", "delete_module", "kexec_load"}) {
    CAPTURE(name);
    CHECK(call(name) == SCMP_ACT_ERRNO(EPERM));
  }
  for (const uint64_t upper : {uint64_t{0}, kUpperBit}) {
    CHECK(call("ioctl", {0, TIOCSTI | upper}) == SCMP_ACT_ERRNO(EPERM));
    CHECK(call("ioctl", {0, TIOCLINUX | upper}) == SCMP_ACT_ERRNO(EPERM));
    CHECK(call("prlimit64", {1 | upper}) == SCMP_ACT_ERRNO(EPERM));
    for (const uint64_t family : {AF_VSOCK, AF_ALG, AF_BLUETOOTH, AF_KEY, AF_TIPC}) {
      CHECK(call("socketpair", {family | upper}) == SCMP_ACT_ERRNO(EAFNOSUPPORT));
      CHECK(call("socket", {family | upper}) == SCMP_ACT_ERRNO(EAFNOSUPPORT));
    }
  }
  for (const uint64_t family : {AF_UNIX, AF_INET, AF_INET6, AF_NETLINK}) {
    CHECK(call("socket", {family}) == kAllowed);
  }
  CHECK(call("socketpair", {AF_UNIX}) == kAllowed);
  CHECK(call("ioctl", {0, TCGETS}) == kAllowed);
  CHECK(call("prlimit64", {0}) == kAllowed);
  CHECK(call("clone", {CLONE_VM | CLONE_THREAD | CLONE_SIGHAND}) == kAllowed);
  CHECK(call("execve") == kAllowed);
  CHECK(verdict(program, abi, clone3 + 60) == SCMP_ACT_ERRNO(ENOSYS));
  if (abi == SCMP_ARCH_ARM) {
    CHECK(call("set_tls") == kAllowed);  // far above the ordinary numbers
  }
  if (abi == SCMP_ARCH_X86) {
    CHECK(call("socketcall", {1}) == SCMP_ACT_ERRNO(EAFNOSUPPORT));
    CHECK(call("socketcall", {8}) == SCMP_ACT_ERRNO(EAFNOSUPPORT));
    CHECK(call("socketcall", {9}) == kAllowed);
  }
}

}  // namespace

TEST_CASE("the baseline filter denies the same calls in every ABI") {
  const auto strict = seccomp::baseline("").program;
  const auto nested = seccomp::baseline("", true).program;
  for (const uint32_t abi : own_abis()) {
    CAPTURE(abi);
    for (const std::string name :
         {"setns", "mount", "umount2", "pivot_root", "fsopen", "fsconfig", "fsmount", "fspick",
          "move_mount", "open_tree", "mount_setattr", "unshare", "clone"}) {
      CAPTURE(name);
      CHECK(verdict(strict, abi, number_of(abi, name), {CLONE_NEWUSER}) == SCMP_ACT_ERRNO(EPERM));
      CHECK(verdict(nested, abi, number_of(abi, name), {CLONE_NEWUSER}) == kAllowed);
    }
    const int clone3 = number_of(abi, "clone3");
    const int open_tree_attr = clone3 + 32;
    for (const int number : {clone3, open_tree_attr}) {
      CHECK(verdict(strict, abi, number) == SCMP_ACT_ERRNO(ENOSYS));
    }
    CHECK(verdict(nested, abi, clone3) == SCMP_ACT_ERRNO(ENOSYS));
    CHECK(verdict(nested, abi, open_tree_attr) == kAllowed);
    check_what_no_plan_changes(strict, abi);
    check_what_no_plan_changes(nested, abi);
  }
}

TEST_CASE("the kernel enforces the baseline filter") {
  const seccomp::Filter filter = seccomp::baseline("");
  const auto no_descriptor = static_cast<uint64_t>(-1);
  CHECK(errno_of_call(nullptr, SYS_ioctl, {no_descriptor, TIOCSTI | kUpperBit}) == EBADF);
  CHECK(errno_of_call(&filter, SYS_ioctl, {no_descriptor, TIOCSTI | kUpperBit}) == EPERM);
  CHECK(errno_of_call(nullptr, SYS_setns, {no_descriptor}) == EBADF);
  CHECK(errno_of_call(&filter, SYS_setns, {no_descriptor}) == EPERM);
  CHECK(errno_of_call(&filter, SYS_unshare, {CLONE_NEWUSER}) == EPERM);
  CHECK(errno_of_call(&filter, SYS_unshare, {CLONE_FILES}) == 0);
  CHECK(errno_of_call(&filter, SYS_socket, {AF_INET, SOCK_STREAM}) == 0);
  // With nowhere to put the pair, the kernel gives up before it looks for the family.
  CHECK(errno_of_call(nullptr, SYS_socketpair, {AF_TIPC, SOCK_STREAM}) == EFAULT);
  CHECK(errno_of_call(&filter, SYS_socketpair, {AF_TIPC, SOCK_STREAM}) == EAFNOSUPPORT);
  CHECK(errno_of_call(&filter, SYS_socketpair, {AF_UNIX, SOCK_STREAM}) == EFAULT);
}

TEST_CASE("each ABI has its own newest call") {
  const auto program = seccomp::build_program(profile_from(R"({"defaultAction": "SCMP_ACT_ERRNO",
      "architectures": ["SCMP_ARCH_X86", "SCMP_ARCH_X32", "SCMP_ARCH_ARM", "SCMP_ARCH_S390X",
                        "SCMP_ARCH_SH"],
      "syscalls": [{"names": ["execve", "clone3"], "action": "SCMP_ACT_ALLOW"}]})"));
  for (const uint32_t abi : own_abis()) {
    CAPTURE(abi);
    CHECK(verdict(program, abi, number_of(abi, "execve")) == kAllowed);
    CHECK(verdict(program, abi, number_of(abi, "clone3")) == kAllowed);
    CHECK(verdict(program, abi, number_of(abi, "ioctl")) == SCMP_ACT_ERRNO(EPERM));
    CHECK(verdict(program, abi, number_of(abi, "pidfd_open")) == SCMP_ACT_ERRNO(EPERM));
    CHECK(verdict(program, abi, number_of(abi, "close_range")) == SCMP_ACT_ERRNO(ENOSYS));
  }
}

TEST_CASE("a profile without flags allows speculation, and a notifying one gets a listener") {
  spec::Seccomp profile = denying_getpid(1);
  CHECK(seccomp::compile(profile, "").flags == SECCOMP_FILTER_FLAG_SPEC_ALLOW);
  profile.flags = std::vector<std::string>{"SECCOMP_FILTER_FLAG_TSYNC", "SECCOMP_FILTER_FLAG_LOG"};
  profile.rules = {{{"getpid"}, "SCMP_ACT_NOTIFY"}};
  CHECK(seccomp::compile(profile, "").flags ==
        (SECCOMP_FILTER_FLAG_LOG | SECCOMP_FILTER_FLAG_NEW_LISTENER));
}

TEST_CASE("the cache is bounded, and never gives one profile another's program") {
  const TemporaryDirectory cache;
  for (int round = 0; round < 2; ++round) {
    for (uint16_t error = 1; error <= 200; ++error) {
      const auto program = seccomp::compile(denying_getpid(error), cache / "new").program;
      REQUIRE(verdict(program, seccomp_arch_native(), SYS_getpid) == SCMP_ACT_ERRNO(error));
    }
  }
  CHECK(sys::list_directory(sys::open_directory(AT_FDCWD, cache / "new").get()).size() <= 128);
}

TEST_CASE("a cache entry is used only if nobody else could have written it") {
  const TemporaryDirectory cache;
  const seccomp::CacheEntry entry(cache.path(), denying_getpid(1));
  entry.store(seccomp::build_program(denying_getpid(2)));
  const auto answer = [&] {
    return verdict(seccomp::compile(denying_getpid(1), cache.path()).program, seccomp_arch_native(),
                   SYS_getpid);
  };
  CHECK(answer() == SCMP_ACT_ERRNO(2));
  const std::string file =
      cache / sys::list_directory(sys::open_directory(AT_FDCWD, cache.path()).get()).at(0);
  SUBCASE("writable by others") {
    REQUIRE(::chmod(file.c_str(), 0606) == 0);
  }
  SUBCASE("in a directory that others may write to") {
    REQUIRE(::chmod(cache.path().c_str(), 0707) == 0);
  }
  SUBCASE("a symlink") {
    REQUIRE(::rename(file.c_str(), (cache / "moved").c_str()) == 0);
    REQUIRE(::symlink("moved", file.c_str()) == 0);
  }
  SUBCASE("a pipe") {
    REQUIRE(::unlink(file.c_str()) == 0);
    REQUIRE(::mkfifo(file.c_str(), 0600) == 0);
  }
  SUBCASE("another user's, or unreadable") {
    REQUIRE((::geteuid() == 0 ? ::chown(file.c_str(), 1, 1) : ::chmod(file.c_str(), 0)) == 0);
  }
  CHECK(answer() == SCMP_ACT_ERRNO(1));
}

}  // namespace runwax::test
