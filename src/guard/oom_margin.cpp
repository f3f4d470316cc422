#include "oom_margin.hpp"

#include <algorithm>

#include "runwax/guard/guard.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::guard {
namespace {

// A point of the score counts as a thousandth of the limit. The lowest score would exempt a
// process.
constexpr int kMostScore = 1000;
constexpr int kLeastScore = -999;
constexpr uint64_t kMoreThanGuardsBytes = uint64_t{16} << 20;

int margin_for(uint64_t memory_limit) {
  return 1 + static_cast<int>(kMoreThanGuardsBytes * kMostScore /
                              std::max(memory_limit, kMoreThanGuardsBytes));
}

int parse_score(const std::string& text) {
  return sys::parse_number<int>(sys::trim(text)).value_or(0);
}

}  // namespace

std::optional<int> score_above_guard(pid_t guard, uint64_t memory_limit, std::optional<int> given) {
  const auto score_of = [](const auto& process) {
    return parse_score(
        sys::try_read_file(AT_FDCWD, fmt::format("/proc/{}/oom_score_adj", process)).value_or(""));
  };
  const int least = std::min(score_of(guard) + margin_for(memory_limit), kMostScore);
  return given.value_or(score_of("self")) < least ? least : given;
}

OomMargin::OomMargin(int procfs, std::optional<uint64_t> memory_limit)
    : file_(memory_limit ? sys::try_open(procfs, "self/oom_score_adj", O_RDWR) : sys::Fd()) {
  if (!file_ || !memory_limit) {
    return;
  }
  const int given = parse_score(sys::read_all(file_.get()));
  const int margin = margin_for(*memory_limit);
  guards_score_ = std::min(given, std::max(given - margin, kLeastScore));
  const bool may_lower = try_set(guards_score_);
  guards_score_ = may_lower ? guards_score_ : given;
  if (!try_set(may_lower ? given : std::min(given + margin, kMostScore))) {
    sys::fail_with(errno, "set the workload's OOM score");
  }
}

bool OomMargin::try_set(int score) const {
  const std::string text = std::to_string(score);
  return ::write(file_.get(), text.data(), text.size()) >= 0;
}

void OomMargin::lower_guard() const {
  if (file_ && !try_set(guards_score_)) {
    sys::fail_with(errno, "set the guard's OOM score");
  }
}

}  // namespace runwax::guard
