#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <climits>

#include "context.hpp"
#include "runwax/init/init.hpp"

// The calls are raw: libc's try to reach threads that a cloned child does not have.
namespace runwax::init {
namespace {

constexpr mode_t kDefaultUmask = 022;

bool holds(spec::CapabilitySet set, int capability) {
  return ((set >> capability) & 1) != 0;
}

void limit_bounding_set(spec::CapabilitySet kept) {
  for (int capability = 0; capability < 64; ++capability) {
    if (holds(kept, capability) || ::prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0) {
      continue;
    }
    if (errno == EINVAL) {
      return;  // past the last that the kernel has
    }
    sys::fail_with(errno, "process.capabilities: limit the bounding set");
  }
}

void set_groups(const spec::User& user) {
  if (::syscall(SYS_setgroups, user.additional_gids.size(), user.additional_gids.data()) == 0) {
    return;
  }
  // A user namespace mapped without privilege denies the call, even for the group that we have.
  const bool adds_nothing = std::all_of(user.additional_gids.begin(), user.additional_gids.end(),
                                        [&](gid_t gid) { return gid == user.gid; });
  if (errno != EPERM || !adds_nothing) {
    sys::fail_with(
        errno, "process.user.additionalGids: set the groups, which the user namespace must map");
  }
}

void set_ids(const spec::User& user, bool keeps_groups) {
  sys::check(::prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0), "keep capabilities");
  if (!keeps_groups) {
    set_groups(user);
  }
  sys::check(::syscall(SYS_setresgid, user.gid, user.gid, user.gid),
             "process.user.gid: become gid {}", user.gid);
  sys::check(::syscall(SYS_setresuid, user.uid, user.uid, user.uid),
             "process.user.uid: become uid {}", user.uid);
  sys::check(::prctl(PR_SET_DUMPABLE, 0), "become non-dumpable");
}

void set_ambient(spec::CapabilitySet ambient) {
  sys::check(::prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0),
             "clear ambient capabilities");
  for (int capability = 0; capability < 64; ++capability) {
    if (holds(ambient, capability)) {
      sys::check(::prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0),
                 "process.capabilities.ambient: raise capability {}", capability);
    }
  }
}

// A path through /proc/PID/fd or /proc/PID/cwd can lead out of the root (CVE-2024-21626).
void require_cwd_inside_root() {
  std::array<char, PATH_MAX> path{};
  if (::syscall(SYS_getcwd, path.data(), path.size()) < 0 || path[0] != '/') {
    sys::fail("process.cwd: the working directory is outside of the container's root");
  }
}

}  // namespace

void set_capabilities(const spec::Capabilities& capabilities) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  for (unsigned shift = 0; __user_cap_data_struct& set : sets) {
    set = {static_cast<uint32_t>(capabilities.effective >> shift),
           static_cast<uint32_t>(capabilities.permitted >> shift),
           static_cast<uint32_t>(capabilities.inheritable >> shift)};
    shift += 32;
  }
  sys::check(::syscall(SYS_capset, &header, sets.data()), "process.capabilities: set them");
}

void run(Context& /*context*/, const launch::BecomeUser& step) {
  // Some directories only root may enter, and some only the user.
  const bool entered = ::chdir(step.cwd.c_str()) == 0;

  // The inheritable set can grow only within the bounding set, so it comes first.
  if ((step.capabilities.inheritable & ~step.capabilities.bounding) != 0) {
    const spec::CapabilitySet held = sys::effective_capabilities();
    set_capabilities(
        {.effective = held, .permitted = held, .inheritable = step.capabilities.inheritable});
  }
  limit_bounding_set(step.capabilities.bounding);
  set_ids(step.user, step.keeps_groups);
  spec::Capabilities working = step.capabilities;
  if (step.keeps_admin) {
    working.effective |= spec::CapabilitySet{1} << CAP_SYS_ADMIN;
    working.permitted |= spec::CapabilitySet{1} << CAP_SYS_ADMIN;
  }
  set_capabilities(working);
  set_ambient(step.capabilities.ambient);

  if (!entered) {
    sys::check(::chdir(step.cwd.c_str()), "process.cwd: chdir to {}", step.cwd);
  }
  require_cwd_inside_root();
  ::umask(step.user.umask.value_or(kDefaultUmask));
}

void run(Context& /*context*/, const launch::SetCapabilities& step) {
  set_capabilities(step.capabilities);
}

}  // namespace runwax::init
