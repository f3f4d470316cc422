#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/receipt/journal.hpp"

// Finding runs in the journal.
namespace runwax::receipt {

// How much of a run id people are shown.
inline constexpr size_t kShortRunIdSize = 12;

struct FoundRun {
  std::string id;
  uint64_t first_sequence = 0;
};

// `name` is `last`, a run id, a container id, a label, or a prefix of either id. A whole name wins
// over a prefix. Fails unless it matches one run.
FoundRun find_run(const Snapshot& journal, std::string_view name);

// Among the runs whose id `is_wanted`, the one whose first receipt is newest.
std::optional<FoundRun> find_last_run(const Snapshot& journal,
                                      const std::function<bool(const std::string&)>& is_wanted);
// Unverified. Fails if the run's first receipts were pruned.
std::vector<Receipt> read_run(const Snapshot& journal, const FoundRun& run);
// Fails unless they are the run's receipts from its first, and `trusted` stands behind them.
void verify_run(const Snapshot& journal, const std::vector<Receipt>& receipts,
                const PublicKey& trusted);

// Adds the present key's signature to those of the receipts that a retired key signed, once the
// journal has shown them to be its own. The run then verifies alone, with the present public key.
void countersign(const site::Directories& directories, const Snapshot& journal,
                 std::vector<Receipt>& receipts);

}  // namespace runwax::receipt
