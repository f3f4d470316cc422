#include "runwax/changes/collector.hpp"

#include "runwax/sys/temporary.hpp"

namespace runwax::changes {
namespace {

// git's own words are partly the workload's, so the receipt has ours.
constexpr const char* kGitFailed = "git could not bundle the commits of the view, if it had any";

constexpr const char* kGitFailedAtFiles =
    "a repository of the view is damaged, so the patch may lack files that were added by force";

// A save is made again every few seconds, so it must stay cheap.
constexpr uint64_t kMostBytesSaved = uint64_t{8} << 20;

Differ::Inputs inputs_of(std::span<const RetainedView> views) {
  Differ::Inputs inputs;
  for (const RetainedView& retained : views) {
    inputs[retained.view.get()] = &retained.input;
  }
  return inputs;
}

}  // namespace

Collector::Collector(const site::Directories& directories, const std::string& run_id,
                     std::span<const RetainedView> views, uint64_t max_bytes, Secrets secrets)
    : views_(views),
      secrets_(secrets),
      files_(directories.data, run_id),
      differ_(inputs_of(views), max_bytes, secrets) {
  for (const RetainedView& view : views) {
    for (const Moment moment : {Moment::kEnd, Moment::kLive}) {
      if (!view.mounts.empty()) {
        git_helpers_.try_emplace({view.alias, moment}, view, moment,
                                 git::Words{directories.config.path(), directories.data.path()},
                                 max_bytes, secrets);
      }
    }
  }
}

void Collector::dismiss() {
  differ_.dismiss();
  git_helpers_.clear();
}

bool Collector::save() {
  bool is_saved = true;
  for (const RetainedView& view : views_) {
    try {
      const SetFiles files{sys::make_memory_file(), sys::make_memory_file(),
                           sys::make_memory_file()};
      files_.save(view.host_directory, take(view, Moment::kLive, files, [](const std::string&) {}),
                  files);
    } catch (const sys::Error&) {
      is_saved = false;
    }
  }
  return is_saved;
}

bool Collector::store(std::vector<receipt::ChangeSummary>& stored, const Tell& tell) {
  bool is_whole = true;
  for (const RetainedView& view : views_) {
    try {
      const SetFiles files = files_.begin_last(view.alias, view.host_directory);
      stored.push_back(files_.finish_last(take(view, Moment::kEnd, files, tell), files));
    } catch (const std::exception& error) {
      is_whole = false;
      const auto saved = files_.give_up_last(view.alias);
      tell(fmt::format("the run's changes could not be stored{}: {}",
                       saved ? ", but for those saved earlier" : "", error.what()));
      if (saved) {
        stored.push_back(*saved);
      }
    }
  }
  return is_whole;
}

receipt::ChangeSummary Collector::take(const RetainedView& view, Moment moment,
                                       const SetFiles& files, const Tell& tell) {
  receipt::History history;
  const auto complain = [&](const char* ours, const std::string& gits) {
    history.git_error = ours;
    std::set<std::string> found;
    find_secrets(secrets_, Content::of_text(gits), found);
    tell(fmt::format("{}: {}{}", view.alias, ours,
                     found.empty() && !gits.empty() ? ": " + sys::printable(gits) : ""));
  };
  const auto ask_git = [&](const std::function<void(GitHelper&)>& ask) {
    const auto helper = git_helpers_.find({view.alias, moment});
    try {
      if (helper == git_helpers_.end()) {
        sys::fail("its helper has ended");
      }
      ask(helper->second);
    } catch (const sys::Error& error) {
      if (helper != git_helpers_.end() && helper->second.is_lost()) {
        git_helpers_.erase(helper);
      }
      complain(kGitFailed, error.what());
    }
  };
  std::optional<std::string> damage;
  const sys::Fd listing = sys::make_memory_file();
  if (!view.mounts.empty()) {
    ask_git([&](GitHelper& helper) { damage = helper.list(listing.get()); });
  }
  // The patch comes first, since it matters most.
  const TakeFiles given{listing.get(), files.patch.get(), files.originals.get()};
  const Taken taken =
      moment == Moment::kEnd
          ? differ_.take(view.view.get(), given)
          : differ_.take_live(view.view.get(), given, std::min(kMostBytesSaved, files_.room() / 2));
  if (view.repositories.main() != nullptr && !history.git_error) {
    ask_git([&](GitHelper& helper) { history = helper.bundle(files.bundle.get()); });
  }
  if (damage && !history.git_error) {
    complain(kGitFailedAtFiles, *damage);
  }
  return {view.alias,    taken.digest,  taken.files,
          taken.omitted, taken.secrets, json::unless_default(taken.protect),
          {history}};
}

}  // namespace runwax::changes
