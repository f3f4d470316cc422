#include "runwax/seccomp/filter.hpp"

#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "runwax/seccomp/program.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::seccomp {
namespace {

// The process has one thread when it loads the filter, so TSYNC holds without its bit, which the
// kernel would refuse beside a listener.
unsigned flag_bits(std::string_view name, bool notifies) {
  if (name == "SECCOMP_FILTER_FLAG_LOG") {
    return SECCOMP_FILTER_FLAG_LOG;
  }
  if (name == "SECCOMP_FILTER_FLAG_SPEC_ALLOW") {
    return SECCOMP_FILTER_FLAG_SPEC_ALLOW;
  }
  if (name == "SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV" && notifies) {
    return SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | SECCOMP_FILTER_FLAG_NEW_LISTENER;
  }
  return 0;
}

// The kernel checks the flags before it reads the program.
bool kernel_takes(unsigned flags) {
  return ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, nullptr) < 0 && errno == EFAULT;
}

unsigned flags_of(const spec::Seccomp& profile) {
  const bool notifies =
      std::any_of(profile.rules.begin(), profile.rules.end(),
                  [](const spec::SeccompRule& rule) { return rule.action == "SCMP_ACT_NOTIFY"; });
  unsigned flags = notifies ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0;
  if (!profile.flags) {
    return flags | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
  }
  for (const std::string& name : *profile.flags) {
    if (!kernel_takes(flag_bits(name, notifies))) {
      sys::fail("linux.seccomp.flags: this kernel lacks {}; remove it", name);
    }
    flags |= flag_bits(name, notifies);
  }
  return flags;
}

}  // namespace

Filter compile(const spec::Seccomp& profile, const std::string& cache_directory) {
  const CacheEntry entry(cache_directory, profile);
  std::optional<Program> program = entry.load();
  if (!program) {
    program = build_program(profile);
    entry.store(*program);
  }
  return {std::move(*program), flags_of(profile)};
}

void require_known_calls(const spec::Seccomp& profile) {
  for (size_t index = 0; index < profile.rules.size(); ++index) {
    for (const std::string& name : profile.rules[index].names) {
      if (seccomp_syscall_resolve_name(name.c_str()) == __NR_SCMP_ERROR) {
        sys::fail("linux.seccomp.syscalls[{}]: unknown system call {}", index, sys::quoted(name));
      }
    }
  }
}

Support support() {
  Support found;
  for (const std::string_view name : spec::seccomp_architectures()) {
    if (architecture_token(name) != 0) {
      found.architectures.emplace_back(name);
    }
  }
  for (const std::string_view name : spec::seccomp_flags()) {
    if (kernel_takes(flag_bits(name, true))) {
      found.supported_flags.emplace_back(name);
    }
  }
  const scmp_version& library = *seccomp_version();
  found.library_version = fmt::format("{}.{}.{}", library.major, library.minor, library.micro);
  return found;
}

}  // namespace runwax::seccomp
