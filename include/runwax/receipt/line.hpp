#pragma once

#include <vector>

#include "runwax/receipt/events.hpp"
#include "runwax/receipt/journal.hpp"

// A line is a run with those that it continues. Each start receipt names the last receipt of the
// run before, so the line is one chain. For `create` and the operator's verbs.
namespace runwax::receipt {

inline constexpr size_t kMaxRunsInLine = 200;

// Of a run's first receipt.
std::optional<Continues> continues_of(const Receipt& first);

// Puts the receipts of the line's earlier runs before those of one run. Unverified. Fails if the
// journal no longer has them.
std::vector<Receipt> with_earlier_runs(const Snapshot& journal, std::vector<Receipt> receipts);

// Each run's part of those.
std::vector<std::span<const Receipt>> split_into_runs(std::span<const Receipt> line);

}  // namespace runwax::receipt
