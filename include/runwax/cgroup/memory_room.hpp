#pragma once

#include <chrono>
#include <cstdint>
#include <string>

// How much more memory the caller can fill with files before the kernel kills some process for it.
// For a planned `create`.
namespace runwax::cgroup {

struct MemoryRoom {
  uint64_t bytes = 0;
  std::string cgroup;  // whose limit leaves no more; empty if it is the host's memory that does
  // That cgroup's caches which have yet to reach their disk, and are room only then.
  uint64_t unwritten = 0;
};

// While a cgroup is being filled, the kernel's count of its caches may be as old as this.
// It renews them every two seconds, and on a busy host a little later.
inline constexpr std::chrono::milliseconds kAgeOfCounts{2500};

// Unless it is asked to, the kernel begins to write a cache out after 35 seconds at most.
inline constexpr std::chrono::seconds kAgeOfUnwritten{45};

// Caches count as room, and so does the swap that may be used.
MemoryRoom find_memory_room();

}  // namespace runwax::cgroup
