#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/receipt/journal.hpp"
#include "runwax/receipt/record.hpp"

// Finding runs in the journal, for any process. An index makes that cost what the answer costs.
// The answers are those that reading the whole journal gives, as is done if that is damaged.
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

// The run whose first receipt is newest, among those of the project if one is given.
std::optional<FoundRun> find_last_run(const Snapshot& journal,
                                      const std::optional<Project>& project = {});

// The same among those that were not refused.
std::optional<FoundRun> find_last_started(const Snapshot& journal, const Project& project);
std::optional<FoundRun> find_last_started_in(const Snapshot& journal, const std::string& container);

struct FoundProject {
  Project project;
  FoundRun last;
};

// The nearest that has a run, at or above the absolute path `directory`. One that is a single file
// counts only in its own directory.
std::optional<FoundProject> find_project(const Snapshot& journal, const std::string& directory);

// Removes the index, and makes it anew if it can.
void renew_index(const site::PrivateDirectory& data);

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
