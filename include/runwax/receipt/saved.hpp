#pragma once

#include <vector>

#include "runwax/receipt/events.hpp"
#include "runwax/site/directories.hpp"

// The note of what a run has saved of its changes so far, in changes/RUN of the data directory. The
// supervisor writes it. If that dies, whoever declares the run lost signs what the note says.
namespace runwax::receipt {

inline constexpr const char* kChangesDirectory = "changes";

// Each is marked as incomplete. Empty if the run has no such note.
std::vector<ChangeSummary> read_saved(const site::PrivateDirectory& data,
                                      const std::string& run_id);
// Durable on return.
void write_saved(const site::PrivateDirectory& run, const std::vector<ChangeSummary>& changes);
void remove_saved(const site::PrivateDirectory& run);
// `changes` is the directory of all runs' change sets.
bool has_saved(const site::PrivateDirectory& changes, const std::string& run_id);

}  // namespace runwax::receipt
