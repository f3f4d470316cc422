#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "runwax/receipt/journal.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/receipt/report.hpp"
#include "runwax/sys/units.hpp"

// The runs of the journal, for `receipt list` and `runs`.
namespace runwax::receipt {

struct Listing {
  std::deque<RunSummary> runs;  // the newest, oldest first
  bool whole = true;  // false if a line of the journal was damaged, changed, dropped or moved
};

// The present key, and each earlier one that one of these rotations ties to it.
std::vector<PublicKey> own_keys(const Snapshot& journal, const std::vector<Receipt>& rotations);

// Takes nothing from a receipt that this host's key does not stand behind. `journal` must have been
// read with that key.
Listing list_runs(const Snapshot& journal, uint64_t limit);

struct RunQuery {
  static constexpr uint64_t kNoLimit = std::numeric_limits<int64_t>::max();

  std::optional<Project> project;
  sys::Time since;
  uint64_t limit = kNoLimit;
  std::function<bool(const RunSummary&)> is_wanted = [](const RunSummary&) { return true; };
};

struct RunPage : Listing {
  uint64_t older = 0;  // runs of that project and time that the limit kept from being looked at
};

// The newest runs that were not refused and, beyond the limit, any that is still running. Each is
// completed from its record. It trusts what `list_runs` trusts, but reads only these runs.
RunPage list_started_runs(const Snapshot& journal, const RunQuery& query);

}  // namespace runwax::receipt
