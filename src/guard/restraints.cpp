#include "runwax/guard/restraints.hpp"

#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "runwax/cell/landlock.hpp"
#include "runwax/json/codec.hpp"
#include "runwax/messages/link.hpp"
#include "runwax/seccomp/filter.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/message.hpp"

namespace runwax::guard {
namespace {

namespace landlock = cell::landlock;
using landlock::kToWriteFiles;

constexpr uint64_t kToRun = landlock::kToRead | LANDLOCK_ACCESS_FS_EXECUTE;
constexpr uint64_t kToChange =
    landlock::kEveryRight & ~(LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK);

void allow_kernel_files(int ruleset) {
  for (const auto& [path, rights] :
       {std::pair{"/dev", kToWriteFiles}, {"/proc", kToWriteFiles}, {"/dev/mqueue", kToChange}}) {
    if (const sys::Fd place = sys::open_if_present(AT_FDCWD, path, O_PATH)) {
      landlock::allow_beneath(ruleset, place.get(), rights);
    }
  }
}

// `outside` is a directory that no rule covers.
bool restrict_files(int ruleset, const sys::Fd& outside) {
  const auto can_list = [&] {
    return static_cast<bool>(sys::try_open(outside.get(), ".", O_RDONLY));
  };
  const bool could_before = can_list();
  landlock::enforce(ruleset);
  return could_before && !can_list() && errno == EACCES;
}

void load_filter(std::vector<sock_filter> program) {
  const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
  sys::check(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter), "load a seccomp filter");
}

bool forbid_privileged_files(const std::vector<sock_filter>& program) {
  load_filter(program);
  // The kernel itself would answer EBADF.
  return ::fchmod(-1, S_ISUID) < 0 && errno == EPERM &&
         ::fsetxattr(-1, "security.capability", "", 0, 0) < 0 && errno == EOPNOTSUPP;
}

bool restrict_calls(const std::vector<sock_filter>& program) {
  load_filter(program);
  // The kernel itself would answer EBADF.
  return ::ioctl(-1, TIOCSTI, nullptr) < 0 && errno == EPERM;
}

}  // namespace

sys::Fd make_ruleset(const plan::AcceptedPlan& plan, const layout::Layout& layout,
                     runtime::Additions& additions) {
  // A process with file rules may not mount.
  if (landlock::version() == 0 || plan.allow.nested_sandbox) {
    return {};
  }
  // The scope keeps signals from the guard. It would also keep those of an `exec` from the
  // workload, since each process that restricts itself starts a domain of its own.
  sys::Fd ruleset = landlock::make_ruleset(plan.allow.exec ? 0 : landlock::kScopeSignal);
  for (const layout::Placement& placement : layout.placements()) {
    // A read-only mount still takes writes to its FIFOs.
    const uint64_t live = placement.kind == layout::Placement::Kind::kLive ? kToWriteFiles : 0;
    landlock::allow_beneath(ruleset.get(), placement.mount.get(),
                            placement.writable ? kToChange : kToRun | live);
  }
  additions.before_workload.add(
      "", launch::Call{[number = ruleset.get()](const launch::Descriptors& /*unused*/) {
        allow_kernel_files(number);
      }});
  return ruleset;
}

sys::Fd add_restraints(runtime::Additions& additions, const Restraints& restraints) {
  sys::Fd outside = restraints.ruleset < 0 ? sys::Fd() : layout::make_tmpfs(0, "");
  std::vector<int>& kept = additions.confinement_descriptors;
  kept.insert(kept.end(), {restraints.link, restraints.ruleset, outside.get()});
  const auto for_host = restraints.writes_to_host
                            ? seccomp::no_privileged_files(restraints.cache_directory).program
                            : std::vector<sock_filter>();
  const auto restrain =
      [restraints, for_host, outside_number = outside.get(),
       program = seccomp::baseline(restraints.cache_directory, restraints.nested_sandbox).program](
          const launch::Descriptors& /*unused*/) {
        const bool restricted =
            restraints.ruleset >= 0 && restrict_files(restraints.ruleset, sys::Fd(outside_number));
        const bool filtered =
            restrict_calls(program) && (for_host.empty() || forbid_privileged_files(for_host));
        const messages::SelfTests results{restricted ? landlock::version() : 0, filtered,
                                          restraints.nested_sandbox, !for_host.empty()};
        sys::send_message(restraints.link, messages::Link::kSelfTests, 0, json::serialize(results));
      };
  additions.confinement.add("", launch::Call{restrain});
  return outside;
}

}  // namespace runwax::guard
