#pragma once

#include <cstdint>
#include <deque>

#include "runwax/receipt/journal.hpp"
#include "runwax/receipt/report.hpp"

// The runs of the journal, for `receipt list`.
namespace runwax::receipt {

struct Listing {
  std::deque<RunSummary> runs;  // the newest, oldest first
  bool whole = true;  // false if a line of the journal was damaged, changed, dropped or moved
};

// Takes nothing from a receipt that this host's key does not stand behind. `journal` must have been
// read with that key.
Listing list_runs(const Snapshot& journal, uint64_t limit);

}  // namespace runwax::receipt
