#include "runwax/changes/removal.hpp"

#include <linux/openat2.h>
#include <sys/file.h>

#include <algorithm>
#include <cstdio>

#include "runwax/changes/set_files.hpp"
#include "runwax/changes/stored_input.hpp"
#include "runwax/changes/transcript_file.hpp"
#include "runwax/receipt/history.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/receipt/run.hpp"
#include "runwax/receipt/saved.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::changes {
namespace {

using receipt::kChangesDirectory;

bool holds_unapplied_work(const site::PrivateDirectory& data, const site::PrivateDirectory& stored,
                          const std::string& run_id) {
  const std::vector<std::string> applied = receipt::Records(data).of(run_id).applied;
  const auto has_bytes = [&](const std::string& name) {
    const auto status = sys::try_stat(stored.fd(), name);
    return status && status->st_size > 0;
  };
  const bool has_saves = std::ranges::any_of(list_saved_names(stored), has_bytes);
  return std::ranges::any_of(list_aliases(stored), [&](const std::string& alias) {
    const SetNames names(alias);
    return (has_saves || has_bytes(names.patch) || has_bytes(names.bundle)) &&
           !sys::contains(applied, alias);
  });
}

bool holds_only_transcript(const site::PrivateDirectory& changes, const std::string& run_id) {
  const sys::Fd stored =
      sys::try_open_resolved(changes.fd(), run_id, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
  return stored && sys::list_directory(stored.get()) == std::vector{std::string(kTranscriptFile)};
}

// The caller holds the lock. Half removed under its own name, it would look new to the next prune.
void remove_run_directory(const site::PrivateDirectory& changes, const std::string& run_id) {
  sys::remove_tree(changes.fd(), kOutgoingChanges);
  sys::check(::renameat(changes.fd(), run_id.c_str(), changes.fd(), kOutgoingChanges),
             "remove the change sets of run {}", run_id);
  sys::remove_tree(changes.fd(), kOutgoingChanges);
}

// A transcript is whole up to its last record, and shows what a lost run did.
void remove_all_but_transcript(const site::PrivateDirectory& changes, const std::string& run_id) {
  const site::PrivateDirectory stored = changes.subdirectory(run_id);
  for (const std::string& name : sys::list_directory(stored.fd())) {
    if (name != kTranscriptFile) {
      sys::remove_tree(stored.fd(), name);
    }
  }
  ::unlinkat(changes.fd(), run_id.c_str(), AT_REMOVEDIR);
}

}  // namespace

void remove_changes_if_lost(const site::PrivateDirectory& data, const std::string& run_id) {
  const auto changes = data.try_subdirectory(kChangesDirectory);
  if (!changes || !sys::try_stat(changes->fd(), run_id) || receipt::has_saved(*changes, run_id) ||
      sys::try_stat(changes->fd(), sys::join_path(run_id, kKeptFile))) {
    return;
  }
  const receipt::Snapshot journal(data);
  try {
    if (receipt::read_run(journal, receipt::find_run(journal, run_id)).back().event ==
        receipt::Event::kLost) {
      remove_all_but_transcript(*changes, run_id);
    }
  } catch (const sys::Error& error) {
    sys::log_debug(error.what());  // in doubt they stay
  }
}

void drop_change_sets(const site::PrivateDirectory& data, const std::string& run_id) {
  if (receipt::stage_of(data, run_id) != receipt::Stage::kClosed) {
    sys::fail("run {:.12} has not ended; stop its container first", run_id);
  }
  const site::PrivateDirectory changes = data.locked_subdirectory(kChangesDirectory);
  if (sys::try_stat(changes.fd(), run_id)) {
    remove_run_directory(changes, run_id);
  }
  receipt::Records(data).note_dropped(run_id);
}

void forget_earlier_patch(const site::PrivateDirectory& data, const std::string& later_run,
                          const receipt::ChangeSummary& earlier) {
  const SetNames names = names_of_earlier(earlier.digest);
  for (const std::string& name : {names.patch, names.originals}) {
    sys::remove_tree(data.fd(), fmt::format("{}/{}/{}/{}", kChangesDirectory, later_run,
                                            SetNames(earlier.alias).input, name));
  }
}

PrunedChangeSets prune_change_sets(const site::PrivateDirectory& data,
                                   const ChangeSetPruning& options) {
  const auto changes = data.try_subdirectory(kChangesDirectory);
  if (!changes) {
    return {};
  }
  sys::lock_file(changes->fd(), LOCK_EX, changes->path());
  if (!options.dry_run) {
    sys::remove_tree(changes->fd(), kOutgoingChanges);
  }
  std::vector<std::string> run_ids = sys::list_directory(changes->fd());
  std::sort(run_ids.begin(), run_ids.end());
  PrunedChangeSets pruned;
  for (const std::string& run_id : run_ids) {
    const auto status = sys::try_stat(changes->fd(), run_id);
    if (run_id == kOutgoingChanges || !status || !S_ISDIR(status->st_mode) ||
        std::chrono::system_clock::from_time_t(status->st_mtime) > options.before ||
        receipt::stage_of(data, run_id) != receipt::Stage::kClosed) {
      continue;
    }
    if (!options.unapplied_too &&
        holds_unapplied_work(data, changes->subdirectory(run_id), run_id)) {
      pruned.unapplied.push_back(run_id);
      continue;
    }
    pruned.removed.push_back(run_id);
    if (holds_only_transcript(*changes, run_id)) {
      pruned.only_transcripts.push_back(run_id);
    }
    if (!options.dry_run) {
      remove_run_directory(*changes, run_id);
    }
  }
  return pruned;
}

}  // namespace runwax::changes
