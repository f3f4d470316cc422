#include "runwax/guard/restraints.hpp"

#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "runwax/json/codec.hpp"
#include "runwax/messages/link.hpp"
#include "runwax/seccomp/filter.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/message.hpp"

namespace runwax::guard {
namespace {

// Version 1 forbids every rename from one directory to another, which no build survives.
constexpr int kOldestLandlock = 2;
constexpr int kLandlockWithTruncate = 3;
constexpr int kLandlockWithScopes = 6;
// Newer than the oldest kernel headers that we build with.
constexpr uint64_t kTruncate = uint64_t{1} << 14;
constexpr uint64_t kScopeSignal = uint64_t{1} << 1;

constexpr uint64_t kToRead =
    LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
constexpr uint64_t kToWriteFiles = LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate;
constexpr uint64_t kOfFiles =
    LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | kToWriteFiles;
constexpr uint64_t kEveryRight = (kTruncate << 1) - 1;
constexpr uint64_t kToChange =
    kEveryRight & ~(LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK);

uint64_t handled_rights() {
  return landlock_version() >= kLandlockWithTruncate ? kEveryRight : kEveryRight & ~kTruncate;
}

void allow_beneath(int ruleset, int place, uint64_t rights) {
  const bool is_directory = S_ISDIR(sys::stat_fd(place).st_mode);
  const landlock_path_beneath_attr rule{
      rights & handled_rights() & (is_directory ? kEveryRight : kOfFiles), place};
  sys::check(::syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
             "add a Landlock rule");
}

void allow_kernel_files(int ruleset) {
  for (const auto& [path, rights] :
       {std::pair{"/dev", kToWriteFiles}, {"/proc", kToWriteFiles}, {"/dev/mqueue", kToChange}}) {
    if (const sys::Fd place = sys::open_if_present(AT_FDCWD, path, O_PATH)) {
      allow_beneath(ruleset, place.get(), rights);
    }
  }
}

// `outside` is a directory that no rule covers.
bool restrict_files(int ruleset, const sys::Fd& outside) {
  const auto can_list = [&] {
    return static_cast<bool>(sys::try_open(outside.get(), ".", O_RDONLY));
  };
  const bool could_before = can_list();
  sys::check(::syscall(SYS_landlock_restrict_self, ruleset, 0), "enforce Landlock");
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

int landlock_version() {
  static const long version =
      ::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
  return version >= kOldestLandlock ? static_cast<int>(version) : 0;
}

sys::Fd make_ruleset(const plan::AcceptedPlan& plan, const layout::Layout& layout,
                     runtime::Additions& additions) {
  // A process with file rules may not mount.
  if (landlock_version() == 0 || plan.allow.nested_sandbox) {
    return {};
  }
  // The scope keeps signals from the guard. It would also keep those of an `exec` from the
  // workload, since each process that restricts itself starts a domain of its own.
  const bool scoped = landlock_version() >= kLandlockWithScopes && !plan.allow.exec;
  const std::array<uint64_t, 3> handled{handled_rights(), 0, scoped ? kScopeSignal : 0};
  sys::Fd ruleset(static_cast<int>(
      sys::check(::syscall(SYS_landlock_create_ruleset, handled.data(), sizeof handled, 0),
                 "make a Landlock ruleset")));
  for (const layout::Placement& placement : layout.placements()) {
    // A read-only mount still takes writes to its FIFOs.
    const uint64_t live = placement.kind == layout::Placement::Kind::kLive ? kToWriteFiles : 0;
    allow_beneath(ruleset.get(), placement.mount.get(),
                  placement.writable ? kToChange : kToRead | live);
  }
  additions.before_workload.add(
      "", launch::Call{[number = ruleset.get()](const launch::Descriptors& /*unused*/) {
        allow_kernel_files(number);
      }});
  return ruleset;
}

sys::Fd add_restraints(runtime::Additions& additions, const Restraints& restraints) {
  sys::Fd outside = restraints.ruleset < 0 ? sys::Fd() : layout::make_tmpfs(0);
  std::vector<int>& kept = additions.confinement_descriptors;
  kept.insert(kept.end(), {restraints.link, restraints.ruleset, outside.get()});
  const auto for_host = restraints.writes_to_host
                            ? seccomp::no_privileged_files(restraints.cache_directory).program
                            : std::vector<sock_filter>();
  const auto restrain =
      [restraints, for_host, outside_number = outside.get(),
       program = seccomp::baseline(restraints.cache_directory, restraints.nested_sandbox).program](
          const launch::Descriptors& /*unused*/) {
        const bool landlock =
            restraints.ruleset >= 0 && restrict_files(restraints.ruleset, sys::Fd(outside_number));
        const bool filtered =
            restrict_calls(program) && (for_host.empty() || forbid_privileged_files(for_host));
        const messages::SelfTests results{landlock ? landlock_version() : 0, filtered,
                                          restraints.nested_sandbox, !for_host.empty()};
        sys::send_message(restraints.link, messages::Link::kSelfTests, 0, json::serialize(results));
      };
  additions.confinement.add("", launch::Call{restrain});
  return outside;
}

}  // namespace runwax::guard
