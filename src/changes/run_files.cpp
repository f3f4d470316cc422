#include "runwax/changes/run_files.hpp"

#include <algorithm>

#include "runwax/changes/set_files.hpp"
#include "runwax/changes/stored_input.hpp"
#include "runwax/git/names.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::changes {
namespace {

constexpr const char* kIncoming = "incoming";

void sync_stored(int fd) {
  sys::check(::fsync(fd), "sync a change set");
}

}  // namespace

uint64_t RunFiles::room() const {
  return room_beside(run_ ? run_->fd() : data_.fd());
}

void RunFiles::make_directory() {
  if (!run_) {
    const site::PrivateDirectory changes = data_.subdirectory(receipt::kChangesDirectory);
    site::PrivateDirectory run = changes.subdirectory(run_id_);
    sync_stored(changes.fd());
    sync_stored(data_.fd());
    receipt::Records(data_).try_sync(run_id_);
    run_.emplace(std::move(run));
  }
}

void RunFiles::prepare(const RetainedView& view) {
  make_directory();
  const std::string& alias = view.alias;
  if (!prepared_.contains(alias)) {
    // It is gone if an earlier try got this far. It cannot move to another mount, which costs only
    // the chance to continue the run, and must not keep the work waiting.
    if (::renameat(view.room, kInputDirectory, run_->fd(), SetNames(alias).input.c_str()) != 0 &&
        errno != ENOENT && errno != EXDEV) {
      sys::fail_with(errno, "store the input of a change set");
    }
    // Quoted as in a patch, because a path need not be UTF-8.
    const json::Value note = json::object(
        {{"version", kChangeSetVersion}, {"directory", git::quote_name(view.host_directory)}});
    sys::replace_file(run_->fd(), SetNames(alias).place, json::pretty(note), 0600,
                      sys::Durability::kSynced);
    prepared_.insert(alias);
  }
}

void RunFiles::copy_in(int file, const std::string& name) const {
  try {
    const sys::Fd copy = run_->open_file(kIncoming, O_WRONLY | O_CREAT | O_TRUNC);
    views::read_range(file, 0, UINT64_MAX,
                      [&](std::string_view bytes) { sys::write_all(copy.get(), bytes); });
    sync_stored(copy.get());
    sys::check(::renameat(run_->fd(), kIncoming, run_->fd(), name.c_str()), "save a change set");
  } catch (const sys::Error&) {
    ::unlinkat(run_->fd(), kIncoming, 0);
    throw;
  }
}

std::vector<receipt::ChangeSummary> RunFiles::all_saved() const {
  std::vector<receipt::ChangeSummary> sets;
  for (const auto& [alias, set] : saved_) {
    sets.push_back(set);
  }
  return sets;
}

void RunFiles::note(const receipt::ChangeSummary& set) {
  std::vector<receipt::ChangeSummary> sets = all_saved();
  std::erase_if(sets, [&](const receipt::ChangeSummary& old) { return old.alias == set.alias; });
  sets.push_back(set);
  receipt::write_saved(*run_, sets);
  saved_[set.alias] = set;
}

// Where git fails, the commits that it bundled last are better than none.
void RunFiles::keep_saved_commits(receipt::ChangeSummary& set) const {
  const auto earlier = saved_.find(set.alias);
  if (set.history.git_error && !set.history.commits && earlier != saved_.end()) {
    set.history.head = earlier->second.history.head;
    set.history.commits = earlier->second.history.commits;
  }
}

void RunFiles::save(const RetainedView& view, receipt::ChangeSummary set, const SetFiles& files) {
  keep_saved_commits(set);
  const auto earlier = saved_.find(set.alias);
  if (earlier != saved_.end() &&
      json::dump(json::encode(earlier->second)) == json::dump(json::encode(set))) {
    return;
  }
  prepare(view);
  const auto is_new = [&](const digest::Digest& digest) {
    return !sys::try_stat(run_->fd(), saved_name(digest));
  };
  if (is_new(set.digest)) {
    copy_in(files.patch.get(), saved_name(set.digest));
  }
  copy_in(files.originals.get(), SetNames(set.alias).originals);
  const bool has_new_commits = set.history.commits && is_new(set.history.commits->digest);
  const bool do_commits_wait =
      has_new_commits && static_cast<uint64_t>(sys::stat_fd(files.bundle.get()).st_size) > room();
  if (do_commits_wait) {
    set.history = {{.git_error = "the disk has no room for the run's last commits"}};
    keep_saved_commits(set);
  } else if (has_new_commits) {
    copy_in(files.bundle.get(), saved_name(set.history.commits->digest));
  }
  // A reader may have the earlier note.
  std::vector<receipt::ChangeSummary> needed = all_saved();
  note(set);
  needed.push_back(std::move(set));
  remove_saves_but(needed);
  if (do_commits_wait) {
    sys::fail_with(ENOSPC, "save the commits");
  }
  if (has_new_commits) {
    empty_file(files.bundle.get());
  }
}

SetFiles RunFiles::begin_last(const RetainedView& view) {
  prepare(view);
  const auto make = [&](const std::string& name) {
    return run_->open_file(name, O_RDWR | O_CREAT | O_TRUNC);
  };
  const SetNames names(view.alias);
  return {make(names.patch), make(kIncoming), make(names.bundle)};
}

receipt::ChangeSummary RunFiles::finish_last(receipt::ChangeSummary set, const SetFiles& files) {
  const SetNames names(set.alias);
  sync_stored(files.patch.get());
  // Each original is checked when it is used, and the patch does without them.
  ::fsync(files.originals.get());
  if (set.history.commits) {
    sync_stored(files.bundle.get());
  } else {
    ::unlinkat(run_->fd(), names.bundle.c_str(), 0);
  }
  sys::check(::renameat(run_->fd(), kIncoming, run_->fd(), names.originals.c_str()),
             "store a change set");
  keep_saved_commits(set);
  sync_stored(run_->fd());
  note(set);  // in case the exit receipt cannot be signed
  return set;
}

void RunFiles::give_up_last(const std::string& alias) {
  const SetNames names(alias);
  for (const std::string& name : {names.patch, names.bundle, std::string(kIncoming)}) {
    ::unlinkat(run_ ? run_->fd() : -1, name.c_str(), 0);
  }
}

std::optional<receipt::ChangeSummary> RunFiles::last_saved(const std::string& alias) const {
  if (!saved_.contains(alias)) {
    return std::nullopt;
  }
  receipt::ChangeSummary set = saved_.at(alias);
  set.incomplete = true;
  return set;
}

void RunFiles::save_kept(int file) {
  make_directory();
  copy_in(file, kKeptFile);
  sync_stored(run_->fd());
}

sys::Fd RunFiles::begin_kept() {
  make_directory();
  return run_->open_file(kIncoming, O_RDWR | O_CREAT | O_TRUNC);
}

void RunFiles::finish_kept(int file) const {
  sync_stored(file);
  sys::check(::renameat(run_->fd(), kIncoming, run_->fd(), kKeptFile), "store what is kept");
  ::fsync(run_->fd());  // the earlier file is gone, so the receipt must name this one in any case
}

void RunFiles::give_up_kept() const {
  ::unlinkat(run_ ? run_->fd() : -1, kIncoming, 0);
}

void RunFiles::remove_saves_but(const std::vector<receipt::ChangeSummary>& sets) const {
  for (const std::string& name : list_saved_names(*run_)) {
    if (std::ranges::none_of(sets, [&](const receipt::ChangeSummary& set) {
          return name == saved_name(set.digest) ||
                 (set.history.commits && name == saved_name(set.history.commits->digest));
        })) {
      ::unlinkat(run_->fd(), name.c_str(), 0);
    }
  }
}

void RunFiles::keep_only(std::vector<receipt::ChangeSummary> sets) {
  if (!run_) {
    return;
  }
  receipt::remove_saved(*run_);
  try {
    // The last save is often the same as the end, whose files have names of their own.
    for (receipt::ChangeSummary& set : sets) {
      set.digest = set.incomplete ? set.digest : digest::Digest();
      if (sys::try_stat(run_->fd(), SetNames(set.alias).bundle)) {
        set.history.commits.reset();
      }
    }
    remove_saves_but(sets);
  } catch (const sys::Error&) {  // NOLINT(bugprone-empty-catch): they go with the change set
  }
}

}  // namespace runwax::changes
