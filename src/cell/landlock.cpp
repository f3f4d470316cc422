#include "runwax/cell/landlock.hpp"

#include <sys/syscall.h>

#include <array>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"

namespace runwax::cell::landlock {
namespace {

// Version 1 forbids every rename from one directory to another, which no build survives.
constexpr int kOldest = 2;
constexpr int kWithTruncate = 3;
constexpr int kWithScopes = 6;
constexpr uint64_t kOfFiles =
    LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | kToWriteFiles;

uint64_t handled_rights() {
  return version() >= kWithTruncate ? kEveryRight : kEveryRight & ~kTruncate;
}

}  // namespace

int version() {
  static const long found =
      ::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
  return found >= kOldest ? static_cast<int>(found) : 0;
}

sys::Fd make_ruleset(uint64_t scopes) {
  const std::array<uint64_t, 3> handled{handled_rights(), 0, version() >= kWithScopes ? scopes : 0};
  return sys::Fd(static_cast<int>(
      sys::check(::syscall(SYS_landlock_create_ruleset, handled.data(), sizeof handled, 0),
                 "make a Landlock ruleset")));
}

void allow_beneath(int ruleset, int place, uint64_t rights) {
  const bool is_directory = S_ISDIR(sys::stat_fd(place).st_mode);
  const landlock_path_beneath_attr rule{
      rights & handled_rights() & (is_directory ? kEveryRight : kOfFiles), place};
  sys::check(::syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
             "add a Landlock rule");
}

void enforce(int ruleset) {
  sys::check(::syscall(SYS_landlock_restrict_self, ruleset, 0), "enforce Landlock");
}

}  // namespace runwax::cell::landlock
