#include "runwax/changes/collector.hpp"

#include <fcntl.h>

#include "runwax/changes/set_files.hpp"
#include "runwax/sys/temporary.hpp"

namespace runwax::changes {
namespace {

// git's own words are partly the workload's, so the receipt has ours.
constexpr const char* kGitFailed = "git could not bundle the commits of the view, if it had any";

constexpr const char* kGitFailedAtFiles =
    "a repository of the view is damaged, so the patch may lack files that were added by force";

// A save is made again every few seconds, so it must stay cheap.
constexpr uint64_t kMostBytesSaved = uint64_t{8} << 20;
constexpr uint64_t kRoomForSmallEdits = uint64_t{64} << 10;
// One save may fail only because the workload was in the middle of something.
constexpr std::chrono::seconds kTimeUntilTrouble{2};
constexpr int kMostWaitsBetweenTries = 30;
// A run that has said that it waits leaves nothing out, until no room has been made for this long.
constexpr std::chrono::hours kTimeToMakeRoom{1};

Differ::Inputs inputs_of(std::span<const RetainedView> views) {
  Differ::Inputs inputs;
  for (const RetainedView& retained : views) {
    inputs[retained.view.get()] = &retained.input;
  }
  return inputs;
}

std::optional<std::string> without_secrets(const std::string& text, Secrets secrets) {
  return holds_secret(secrets, text) ? std::nullopt : std::optional(sys::printable(text));
}

// The filesystem's own count does not show that.
bool is_over_quota(int file) {
  return ::fallocate(file, FALLOC_FL_KEEP_SIZE, sys::stat_fd(file).st_size, kRoomForSmallEdits) !=
             0 &&
         errno == EDQUOT;
}

receipt::ChangeSummary summary_of(const RetainedView& view, const Taken& taken,
                                  const receipt::History& history) {
  return {view.alias,    taken.digest,  taken.files,
          taken.omitted, taken.secrets, json::unless_default(taken.protect),
          {history},     std::nullopt,  taken.lists};
}

}  // namespace

Collector::Collector(const site::Directories& directories, const std::string& run_id,
                     std::span<const RetainedView> views, const LastingHome& home,
                     uint64_t max_bytes, Secrets secrets)
    : views_(views),
      secrets_(secrets),
      files_(directories.data, run_id),
      differ_(inputs_of(views), home, max_bytes, secrets),
      home_(directories.data, home, differ_, files_),
      keeps_(!home.keep.empty()) {
  for (const RetainedView& view : views) {
    if (!view.mounts.empty()) {
      git_helpers_.try_emplace(view.alias, view,
                               git::Words{directories.config.path(), directories.data.path()},
                               max_bytes, secrets);
    }
  }
}

void Collector::dismiss() {
  differ_.dismiss();
  git_helpers_.clear();
}

// However full the disk is, no change set may take the place of a save that holds more.
uint64_t Collector::least_room(const RetainedView& view) const {
  const auto saved = room_saved_.find(view.alias);
  return kRoomForSmallEdits + (saved != room_saved_.end() ? saved->second : 0);
}

bool Collector::save(const Tell& tell) {
  if (differ_.has_ended()) {
    return true;
  }
  std::string trouble;
  for (const RetainedView& view : views_) {
    trouble = try_save_view(view, tell).value_or(trouble);
  }
  try {
    home_.save();
  } catch (const sys::Error& error) {
    trouble = error.what();
  }
  if (differ_.has_ended()) {
    tell(
        "the differs have ended, so no later change of this run can be saved or stored; copy what "
        "you need out of the container");
    return true;
  }
  note_trouble(trouble, /*is_certain=*/false, tell);
  return trouble.empty();
}

void Collector::note_trouble(const std::string& trouble, bool is_certain, const Tell& tell) {
  if (trouble.empty()) {
    failing_since_.reset();
    if (std::exchange(has_told_of_trouble_, false)) {
      tell("the run's work is being saved again");
    }
    return;
  }
  failing_since_ = failing_since_.value_or(sys::Clock::now());
  if ((is_certain || sys::Clock::now() >= *failing_since_ + kTimeUntilTrouble) &&
      !std::exchange(has_told_of_trouble_, true)) {
    tell(fmt::format("the run's latest work is not being saved: {}",
                     without_secrets(trouble, secrets_).value_or("a save fails")));
  }
}

// Gives what went wrong.
std::optional<std::string> Collector::try_save_view(const RetainedView& view, const Tell& tell) {
  try {
    save_view(view, tell);
    return std::nullopt;
  } catch (const sys::Error& error) {
    return error.what();
  }
}

void Collector::save_view(const RetainedView& view, const Tell& tell) {
  const auto found = git_helpers_.find(view.alias);
  GitHelper* const git = found != git_helpers_.end() ? &found->second : nullptr;
  SetFiles files{sys::make_memory_file(), sys::make_memory_file()};
  sys::Fd listing = sys::make_memory_file();
  const char* git_error = nullptr;
  try {
    git_error = git != nullptr && git->list_live(listing.get()) ? kGitFailedAtFiles : nullptr;
  } catch (const sys::Error&) {
    git_error = kGitFailed;
    listing = sys::make_memory_file();  // git may still be writing to the other
  }
  const Taken taken =
      differ_.take_live(view.view.get(), {listing.get(), files.patch.get(), files.originals.get()},
                        std::min(kMostBytesSaved, std::max(files_.room() / 2, least_room(view))),
                        [&] { note_trouble("the differ is slow", /*is_certain=*/true, tell); });
  receipt::History history;
  if (git != nullptr) {
    const GitHelper::LiveBundle& bundle = git->live_bundle();
    history = bundle.history;
    files.bundle = bundle.file ? sys::duplicate(bundle.file.get()) : sys::Fd();
    git_error = bundle.failure || git->is_behind() ? kGitFailed : git_error;
  }
  if (git_error != nullptr) {
    history.git_error = git_error;
  }
  files_.save(view, summary_of(view, taken, history), files);
  room_saved_[view.alias] = taken.room;
  if (git != nullptr && git->has_ended() && without_git_.insert(view.alias).second) {
    tell(view.alias + ": the git helpers have ended, so no later commit is kept; its files are");
  }
  if (git != nullptr && git->is_behind()) {
    sys::fail("git is slow, so only the files are");
  }
}

bool Collector::store(std::vector<receipt::ChangeSummary>& stored, const Tell& tell,
                      const Wait& wait) {
  for (const RetainedView& view : views_) {
    for (bool is_done = false; !is_done;) {
      try {
        if (const auto set = store_view(view, tell)) {
          stored.push_back(*set);
        }
        is_done = true;
      } catch (const sys::Error& error) {
        files_.give_up_last(view.alias);
        const uint64_t needed = least_room(view);
        try_save_view(view, [](const std::string&) {});  // the small edits may fit
        // The save before may have held the beginning of a file that has outgrown the disk.
        if (least_room(view) >= needed) {
          await_room(error.what(), wait);
        }
      }
    }
  }
  return stored.size() == views_.size() &&
         std::ranges::none_of(stored, [](const auto& set) { return set.incomplete.has_value(); });
}

// A disk that stays as it is gets another try ever more rarely.
void Collector::await_room(const std::string& obstacle, const Wait& wait) {
  const uint64_t at_failure = files_.room();
  const auto has_more_room = [&] { return files_.room() > at_failure + kRoomForSmallEdits; };
  waits_between_tries_ = std::min(waits_between_tries_ + 1, kMostWaitsBetweenTries);
  for (int waits = 0; waits == 0 || (waits < waits_between_tries_ && !has_more_room()); ++waits) {
    wait(obstacle);
  }
  const uint64_t room = files_.room();
  if (waits_between_tries_ == 1 || room == 0 || room > most_room_ + kRoomForSmallEdits) {
    most_room_ = room;
    waits_for_all_until_ = sys::Clock::now() + kTimeToMakeRoom;
  }
}

// Fails only where the data directory does.
std::optional<receipt::ChangeSummary> Collector::store_view(const RetainedView& view,
                                                            const Tell& tell) {
  const SetFiles files = files_.begin_last(view);
  receipt::ChangeSummary set;
  try {
    set = take_last(view, files, tell);
  } catch (const sys::Error& error) {
    if (is_out_of_room(error)) {
      throw;
    }
    files_.give_up_last(view.alias);
    auto saved = files_.last_saved(view.alias);
    tell(fmt::format("the run's changes could not be stored{}: {}",
                     saved ? ", but for those saved earlier" : "", error.what()));
    return saved;
  }
  return files_.finish_last(set, files);
}

receipt::ChangeSummary Collector::take_last(const RetainedView& view, const SetFiles& files,
                                            const Tell& tell) {
  receipt::History history;
  const auto complain = [&](const char* ours, const std::string& gits) {
    history.git_error = ours;
    const std::string words = without_secrets(gits, secrets_).value_or("");
    tell(fmt::format("{}: {}{}{}", view.alias, ours, words.empty() ? "" : ": ", words));
  };
  std::optional<std::string> damage;
  const sys::Fd listing = sys::make_memory_file();
  try {
    damage = view.mounts.empty() ? damage : git_helpers_.at(view.alias).list(listing.get());
  } catch (const sys::Error& error) {
    complain(kGitFailed, error.what());
  }
  // The patch comes first, since it matters most.
  const Taken taken =
      differ_.take(view.view.get(), {listing.get(), files.patch.get(), files.originals.get()},
                   sys::Clock::now() < waits_for_all_until_ ? UINT64_MAX : least_room(view));
  try {
    if (view.repositories.main() != nullptr && !history.git_error) {
      history = git_helpers_.at(view.alias).bundle(files.bundle.get());
    }
  } catch (const sys::Error& error) {
    if (room_beside(files.bundle.get()) == 0 || is_over_quota(files.bundle.get())) {
      sys::fail_with(ENOSPC, "store the commits");
    }
    complain(kGitFailed, error.what());
  }
  if (taken.lacked_room) {
    tell(view.alias +
         ": the data directory's disk is nearly full, so the largest changes are omitted");
  }
  if (damage && !history.git_error) {
    complain(kGitFailedAtFiles, *damage);
  }
  return summary_of(view, taken, history);
}

}  // namespace runwax::changes
