#include "runwax/changes/collector.hpp"

#include "runwax/changes/store.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/sys/temporary.hpp"

namespace runwax::changes {
namespace {

// git's own words are partly the workload's, so the receipt has ours.
constexpr const char* kGitFailed = "git could not bundle the commits of the view, if it had any";

constexpr const char* kGitFailedAtFiles =
    "a repository of the view is damaged, so the patch may lack files that were added by force";

void sync_stored(int fd) {
  sys::check(::fsync(fd), "sync a change set");
}

Differ::Inputs inputs_of(std::span<const RetainedView> views) {
  Differ::Inputs inputs;
  for (const RetainedView& retained : views) {
    inputs[retained.view.get()] = &retained.input;
  }
  return inputs;
}

}  // namespace

Collector::Collector(const site::Directories& directories, std::span<const RetainedView> views,
                     uint64_t max_bytes, Secrets secrets)
    : data_(directories.data),
      views_(views),
      secrets_(secrets),
      differ_(inputs_of(views), max_bytes, secrets) {
  for (const RetainedView& view : views) {
    if (view.mounts) {
      git_helpers_.try_emplace(view.alias, view,
                               git::Words{directories.config.path(), data_.path()}, max_bytes,
                               secrets);
    }
  }
}

void Collector::dismiss() {
  differ_.dismiss();
  git_helpers_.clear();
}

void Collector::store(const std::string& run_id, std::vector<receipt::ChangeSummary>& stored,
                      const Tell& tell) {
  for (const RetainedView& view : views_) {
    const site::PrivateDirectory changes = data_.subdirectory(kChangesDirectory);
    const site::PrivateDirectory run = changes.subdirectory(run_id);
    try {
      receipt::ChangeSummary summary = store_view(view, run, tell);
      for (const int directory : {run.fd(), changes.fd(), data_.fd()}) {
        sync_stored(directory);
      }
      stored.push_back(std::move(summary));
    } catch (const sys::Error&) {
      // On a full disk, the exit receipt needs the room.
      for (const char* ending : {kPatchEnding, kOriginalsEnding, kBundleEnding}) {
        ::unlinkat(run.fd(), (view.alias + ending).c_str(), 0);
      }
      throw;
    }
    receipt::Records(data_).try_sync(run_id);
  }
}

receipt::ChangeSummary Collector::store_view(const RetainedView& view,
                                             const site::PrivateDirectory& run, const Tell& tell) {
  receipt::History history;
  const auto ask_git = [&](const std::function<void()>& ask) {
    try {
      ask();
    } catch (const sys::Error& error) {
      git_helpers_.erase(view.alias);
      ::unlinkat(run.fd(), (view.alias + kBundleEnding).c_str(), 0);
      history.git_error = kGitFailed;
      std::set<std::string> found;
      find_secrets(secrets_, Content::of_text(error.what()), found);
      tell(fmt::format("{}: {}{}", view.alias, kGitFailed,
                       found.empty() ? std::string(": ") + error.what() : ""));
    }
  };
  bool is_whole = true;
  const sys::Fd listing = sys::make_memory_file();
  if (view.mounts) {
    ask_git([&] { is_whole = git_helpers_.at(view.alias).list(listing.get()); });
  }
  // The patch comes first, since it matters most.
  const Taken taken = store_patch(view, run, listing.get());
  if (git_helpers_.contains(view.alias) && view.repositories.main() != nullptr) {
    ask_git([&] { history = store_bundle(view, run); });
  }
  if (!is_whole && !history.git_error) {
    history.git_error = kGitFailedAtFiles;
  }
  return {view.alias,    taken.digest,  taken.files,
          taken.omitted, taken.secrets, json::unless_default(taken.protect),
          {history}};
}

Taken Collector::store_patch(const RetainedView& view, const site::PrivateDirectory& run,
                             int listing) {
  // Quoted as in a patch, because a path need not be UTF-8.
  const json::Value note = json::object(
      {{"version", kChangeSetVersion}, {"directory", quote_name(view.host_directory)}});
  sys::replace_file(run.fd(), view.alias + ".json", json::pretty(note), 0600,
                    sys::Durability::kSynced);
  const sys::Fd patch = run.open_file(view.alias + kPatchEnding, O_WRONLY | O_CREAT | O_EXCL);
  const sys::Fd originals =
      run.open_file(view.alias + kOriginalsEnding, O_WRONLY | O_CREAT | O_EXCL);
  Taken taken = differ_.take(view.view.get(), {listing, patch.get(), originals.get()});
  sync_stored(patch.get());
  ::fsync(originals.get());  // each is checked when it is used, and the patch does without them
  return taken;
}

receipt::History Collector::store_bundle(const RetainedView& view,
                                         const site::PrivateDirectory& run) {
  const std::string name = view.alias + kBundleEnding;
  const sys::Fd file = run.open_file(name, O_RDWR | O_CREAT | O_EXCL);
  receipt::History history = git_helpers_.at(view.alias).bundle(file.get());
  if (history.commits) {
    sync_stored(file.get());
  } else {
    ::unlinkat(run.fd(), name.c_str(), 0);
  }
  return history;
}

}  // namespace runwax::changes
