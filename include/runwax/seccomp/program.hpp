#pragma once

#include <linux/filter.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/spec/seccomp.hpp"

// The parts that `compile` and `baseline` are made of. It runs in the runtime, never in the
// container's process.
namespace runwax::seccomp {

using Program = std::vector<sock_filter>;

// System call numbers of one ABI, both ends included.
struct NumberRange {
  uint32_t architecture = 0;  // libseccomp's token
  uint32_t first = 0;
  uint32_t last = 0;
};

// libseccomp's token, or 0 if it does not know the architecture.
uint32_t architecture_token(std::string_view name);
// The last number that a future system call of the ABI could get.
uint32_t last_ordinary_number(uint32_t architecture);
// To go before a program: answers ENOSYS in the ranges, and falls through otherwise.
Program answer_enosys(const std::vector<NumberRange>& ranges);
Program build_program(const spec::Seccomp& profile);

// The place of one profile's program in the cache. Neither call fails.
class CacheEntry {
 public:
  CacheEntry(std::string directory, const spec::Seccomp& profile);
  [[nodiscard]] std::optional<Program> load() const;
  void store(const Program& program) const;

 private:
  std::string key_;
  std::string directory_;
  std::string slot_;
};

}  // namespace runwax::seccomp
