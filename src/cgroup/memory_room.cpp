#include "runwax/cgroup/memory_room.hpp"

#include <algorithm>

#include "runwax/cgroup/files.hpp"
#include "runwax/cgroup/host.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cgroup {
namespace {

// v1 shows "no limit" as a number near the largest.
constexpr uint64_t kLeastBoundless = uint64_t{1} << 62;
// v1 does not tell how much of the kernel's own memory is cache. Past this share, most is.
constexpr uint64_t kShareOfKernel = 16;

uint64_t less(uint64_t whole, uint64_t part) {
  return whole - std::min(whole, part);
}

uint64_t sum_of(std::string_view lines, std::initializer_list<std::string_view> keys) {
  uint64_t sum = 0;
  for (const std::string_view key : keys) {
    const std::string_view value = sys::find_field(lines, key).value_or("");
    sum += sys::parse_number<uint64_t>(value.substr(0, value.find(' '))).value_or(0);
  }
  return sum;
}

// At a cgroup's limit, the kernel may kill sooner than it gets such caches written.
MemoryRoom without_unwritten(uint64_t bytes, const std::string& directory, uint64_t unwritten) {
  return {less(bytes, unwritten), directory, std::min(bytes, unwritten)};
}

// `swap` is what the cgroups beneath may still use, and is lowered to what this one may.
MemoryRoom room_on_v2(const std::string& directory, uint64_t& swap) {
  if (const auto most = swap > 0 ? read_number(directory, "memory.swap.max") : std::nullopt) {
    swap = std::min(swap, less(*most, read_number(directory, "memory.swap.current").value_or(0)));
  }
  // Past `high`, the kernel slows all in the cgroup down until the copy is gone.
  const uint64_t limit = std::min(read_number(directory, "memory.max").value_or(UINT64_MAX),
                                  read_number(directory, "memory.high").value_or(UINT64_MAX));
  if (limit == UINT64_MAX) {
    return {UINT64_MAX};
  }
  const std::string counts = read_control(directory, "memory.stat").value_or("");
  const uint64_t caches = sum_of(counts, {"active_file", "inactive_file", "slab_reclaimable"});
  const uint64_t used = less(read_number(directory, "memory.current").value_or(0), caches);
  return without_unwritten(less(limit, used) + swap, directory,
                           sum_of(counts, {"file_dirty", "file_writeback"}));
}

MemoryRoom room_on_v1(const std::string& directory, uint64_t swap) {
  const uint64_t limit = read_number(directory, "memory.limit_in_bytes").value_or(UINT64_MAX);
  if (limit >= kLeastBoundless) {
    return {UINT64_MAX};
  }
  const std::string counts = read_control(directory, "memory.stat").value_or("");
  const uint64_t kernel = read_number(directory, "memory.kmem.usage_in_bytes").value_or(0);
  const uint64_t caches = sum_of(counts, {"total_active_file", "total_inactive_file"}) +
                          less(kernel, limit / kShareOfKernel);
  const uint64_t used = less(read_number(directory, "memory.usage_in_bytes").value_or(0), caches);
  const uint64_t with_swap =
      read_number(directory, "memory.memsw.limit_in_bytes").value_or(UINT64_MAX);
  const bool swaps = read_number(directory, "memory.swappiness") != 0U;
  const uint64_t bytes = std::min(less(limit, used) + (swaps ? swap : 0),
                                  less(with_swap, used + sum_of(counts, {"total_swap"})));
  return without_unwritten(bytes, directory, sum_of(counts, {"total_dirty", "total_writeback"}));
}

}  // namespace

MemoryRoom find_memory_room() {
  constexpr uint64_t kKibibyte = 1024;
  const std::string host = sys::read_file(AT_FDCWD, "/proc/meminfo");
  uint64_t swap = sum_of(host, {"SwapFree"}) * kKibibyte;
  MemoryRoom room{sum_of(host, {"MemAvailable"}) * kKibibyte + swap};
  const auto own = find_memory_hierarchy();
  const std::string top = own ? mount_point(own->name) : "";
  for (std::string at = own ? directory_of(own->name, own->caller.path) : "";
       own && sys::path_within(at, top); at = sys::parent_path(at)) {
    MemoryRoom left = own->name.empty() ? room_on_v2(at, swap) : room_on_v1(at, swap);
    if (left.bytes < room.bytes) {
      room = std::move(left);
    }
  }
  return room;
}

}  // namespace runwax::cgroup
