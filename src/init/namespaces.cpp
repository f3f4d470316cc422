#include <linux/keyctl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "context.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::init {
namespace {

// Adds "search" for the owner, with which `exec` can join the keyring by its name.
void let_owner_find_keyring(long keyring) {
  constexpr unsigned long kOwnerSearch = 0x80000;
  std::array<char, 512> description{};
  sys::check(
      ::syscall(SYS_keyctl, KEYCTL_DESCRIBE, keyring, description.data(), description.size() - 1),
      "describe the session keyring");
  const auto fields = sys::split(description.data(), ';');
  const auto permissions =
      fields.size() > 3 ? sys::parse_number<unsigned long>(fields[3], 16) : std::nullopt;
  if (permissions && (*permissions & kOwnerSearch) == 0) {
    sys::check(::syscall(SYS_keyctl, KEYCTL_SETPERM, keyring, *permissions | kOwnerSearch),
               "set the session keyring's permissions");
  }
}

}  // namespace

void run(Context& /*context*/, const launch::JoinCgroup& step) {
  for (const int tasks : step.tasks) {
    // "0" moves the calling thread, which skips the kernel's slow global lock.
    sys::check(::write(tasks, "0", 1), "join the cgroup");
  }
}

void run(Context& /*context*/, const launch::JoinNamespaces& step) {
  std::vector<const launch::NamespaceFile*> later;
  for (const launch::NamespaceFile& file : step.namespaces) {
    if (file.flag == CLONE_NEWUSER) {
      later.insert(later.begin(), &file);
    } else if (::setns(file.fd, file.flag) < 0) {
      later.push_back(&file);
    }
  }
  for (const launch::NamespaceFile* file : later) {
    sys::check(::setns(file->fd, file->flag), "join the {} namespace", file->name);
  }
}

void run(Context& /*context*/, const launch::MakeNamespace& step) {
  sys::check(::unshare(step.flag), "make the {} namespace", step.name);
}

void run(Context& context, const launch::MakeTimeNamespace& step) {
  sys::check(::unshare(CLONE_NEWTIME), "make a time namespace");
  if (!step.offsets.empty()) {
    context.proc().write("self/timens_offsets", step.offsets);
  }
  // unshare moves only our children.
  const sys::Fd made = sys::open_file(context.proc().fd(), "self/ns/time_for_children", O_RDONLY);
  sys::check(::setns(made.get(), CLONE_NEWTIME), "enter the time namespace");
}

void run(Context& /*context*/, const launch::DenyInspection& /*step*/) {
  sys::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
}

void run(Context& /*context*/, const launch::BecomeNamespaceOwner& step) {
  const int dumpable = ::prctl(PR_GET_DUMPABLE);
  const auto become = [](long call, uint32_t fallback) {
    if (::syscall(call, 0, 0, 0) < 0) {
      sys::check(::syscall(call, fallback, fallback, fallback),
                 "become id {}, which the user namespace must map", fallback);
    }
  };
  become(SYS_setresgid, step.gid);
  become(SYS_setresuid, step.uid);
  // A change of ids resets it to the host's default, which may be "dumpable".
  sys::check(::prctl(PR_SET_DUMPABLE, dumpable == 1 ? 1 : 0), "restore the dumpable flag");
}

void run(Context& context, const launch::WriteProcFile& step) {
  context.proc().write(step.path, step.value);
}

void run(Context& context, const launch::SetSysctl& step) {
  if (!context.sysctls) {
    context.sysctls = sys::Procfs::fresh_or_mounted();
  }
  context.sysctls->write("sys/" + step.path, step.value);
}

void run(Context& /*context*/, const launch::SetUtsNames& step) {
  if (!step.hostname.empty()) {
    sys::check(::sethostname(step.hostname.data(), step.hostname.size()), "hostname: set it");
  }
  if (!step.domainname.empty()) {
    sys::check(::setdomainname(step.domainname.data(), step.domainname.size()),
               "domainname: set it");
  }
}

void run(Context& /*context*/, const launch::RaiseLoopback& /*step*/) {
  const sys::Fd socket(
      sys::check(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket"));
  ifreq request{};
  std::string_view("lo").copy(static_cast<char*>(request.ifr_name), IFNAMSIZ);
  request.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
  sys::check(::ioctl(socket.get(), SIOCSIFFLAGS, &request), "bring loopback up");
}

void run(Context& /*context*/, const launch::JoinKeyring& step) {
  const long keyring = ::syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, step.name.c_str());
  if (keyring < 0 && errno == ENOSYS) {
    return;  // a kernel without keyrings has none to keep apart
  }
  let_owner_find_keyring(
      sys::check(keyring, "join a session keyring (--no-new-keyring does without)"));
}

}  // namespace runwax::init
