#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "runwax/receipt/events.hpp"
#include "runwax/site/directories.hpp"

// Removes change sets from the data directory. For `drop`, `prune` and whoever closes a lost run.
namespace runwax::changes {

// What a killed supervisor had stored without a note may be cut short, and no receipt names it.
void remove_changes_if_lost(const site::PrivateDirectory& data, const std::string& run_id);

// Fails if the run is still going.
void drop_change_sets(const site::PrivateDirectory& data, const std::string& run_id);

// Removes the copy of an earlier run's patch that a later change set of its line has.
void forget_earlier_patch(const site::PrivateDirectory& data, const std::string& later_run,
                          const receipt::ChangeSummary& earlier);

struct ChangeSetPruning {
  std::chrono::system_clock::time_point before;  // those stored later stay
  bool unapplied_too = false;
  bool dry_run = false;
};

// All are sorted ids of runs.
struct PrunedChangeSets {
  std::vector<std::string> removed;
  std::vector<std::string> only_transcripts;  // those of `removed` that had nothing else
  std::vector<std::string> unapplied;         // old enough, and spared
};

PrunedChangeSets prune_change_sets(const site::PrivateDirectory& data,
                                   const ChangeSetPruning& options);

}  // namespace runwax::changes
