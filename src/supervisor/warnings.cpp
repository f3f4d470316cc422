#include "warnings.hpp"

#include <unistd.h>

#include "runwax/receipt/phrases.hpp"

namespace runwax::supervisor {
namespace {

using Unit = policy::LimitRow::Unit;

constexpr uint64_t kLongestNoticeMs = 300'000;
constexpr sys::Duration kShortestCpuPause{500};

// At the moment that it is shown, which may be much later than it was due.
std::string time_left(sys::Clock::time_point end) {
  const auto left = std::chrono::ceil<std::chrono::seconds>(end - sys::Clock::now());
  return sys::format_duration(std::max(left, std::chrono::seconds(1)));
}

}  // namespace

uint64_t warning_mark(const policy::LimitRow& row, uint64_t limit) {
  return limit - std::min(limit / 5, row.unit == Unit::kMilliseconds ? kLongestNoticeMs : limit);
}

Notice Warnings::warning(const messages::Gauge& gauge, sys::Clock::time_point now) const {
  const policy::LimitRow& row = *gauge.row();
  const uint64_t limit = gauge.limit.value_or(0);
  const uint64_t used = std::min(gauge.used.value_or(0), limit);
  const std::string amount = receipt::about_amount(row, limit);
  if (!row.by_clock) {
    std::string text = fmt::format("the run has used {} of its {} limit of {}, at which {}",
                                   receipt::about_amount(row, used), row.name, amount,
                                   row.ends_run ? "it ends" : "its writes fail");
    return {gauge.name, [text = std::move(text)] { return text; }};
  }
  std::string cause = fmt::format("the {} limit of {}", row.name, amount);
  std::string remedy = ", unless it has some input, output or traffic";
  if (gauge.name == "wall") {
    remedy = fmt::format("; for more time: runwax extend {:.12} {}", run_id_, amount);
  } else if (gauge.name == receipt::Outcome::kTtl) {
    cause = "a grant's ttl of " + amount;
    remedy = ", and cannot be extended";
  }
  return {.topic = gauge.name,
          .text =
              [cause, remedy, end = now + sys::Duration(limit - used)] {
                return fmt::format("{} ends the run in {}{}", cause, time_left(end), remedy);
              },
          .lapses_at_output = gauge.name == "idle"};
}

sys::Deadline Warnings::check(const std::vector<messages::Gauge>& gauges,
                              sys::Clock::time_point now) {
  sys::Deadline next;
  for (const messages::Gauge& gauge : gauges) {
    if (!gauge.limit || !gauge.used) {
      continue;
    }
    const uint64_t mark = warning_mark(*gauge.row(), *gauge.limit);
    // Use that wavers around the mark is not worth a second warning.
    if (const auto warned = warned_of_.find(gauge.name);
        warned != warned_of_.end() &&
        (warned->second != *gauge.limit || *gauge.used < *gauge.limit / 2)) {
      warned_of_.erase(warned);
      notices_.withdraw(gauge.name);
    }
    if (*gauge.used >= mark) {
      if (warned_of_.emplace(gauge.name, *gauge.limit).second) {
        notices_.post(warning(gauge, now));
      }
    } else if (gauge.row()->by_clock) {
      next = sys::sooner(next, now + sys::Duration(mark - *gauge.used));
    } else if (gauge.row()->unit == Unit::kMilliseconds) {
      const long cpus = std::max(::sysconf(_SC_NPROCESSORS_CONF), 1L);
      next = sys::sooner(
          next, now + std::max(sys::Duration(mark - *gauge.used) / cpus, kShortestCpuPause));
    }
  }
  return next;
}

}  // namespace runwax::supervisor
