#pragma once

#include <linux/landlock.h>

#include <cstdint>

#include "runwax/sys/fd.hpp"

// Landlock's calls, for a cell and for the workload alike. Each leaves out what the kernel lacks.
namespace runwax::cell::landlock {

// Newer than the oldest kernel headers that we build with.
inline constexpr uint64_t kTruncate = uint64_t{1} << 14;
inline constexpr uint64_t kScopeAbstractSockets = uint64_t{1} << 0;
inline constexpr uint64_t kScopeSignal = uint64_t{1} << 1;

inline constexpr uint64_t kEveryRight = (kTruncate << 1) - 1;
inline constexpr uint64_t kToRead = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
inline constexpr uint64_t kToWriteFiles = LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate;

// 0 if this kernel has no Landlock that we can use.
int version();

// It denies every right to files that no rule gives.
sys::Fd make_ruleset(uint64_t scopes);
void allow_beneath(int ruleset, int place, uint64_t rights);
// On the calling thread, and on those that it starts.
void enforce(int ruleset);

}  // namespace runwax::cell::landlock
