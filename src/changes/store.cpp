#include "runwax/changes/store.hpp"

#include <linux/openat2.h>
#include <sys/file.h>

#include <algorithm>

#include "runwax/changes/originals.hpp"
#include "runwax/changes/set_files.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/receipt/unrecorded.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::changes {
namespace {

using receipt::kChangesDirectory;

sys::Fd open_claimed(const site::PrivateDirectory& stored, const std::string& name,
                     const digest::Digest& claimed) {
  sys::Fd file = stored.try_open_linked_file(saved_name(claimed));
  file = file ? std::move(file) : stored.try_open_linked_file(name);
  if (!file) {
    sys::fail_with(ENOENT, "open {}/{}", stored.path(), name);
  }
  if (digest_of_file(file.get()) != claimed) {
    sys::fail("{}/{} is not the {} that the receipt names: it was changed or damaged",
              stored.path(), name, name == kKeptFile ? "file" : name.substr(name.rfind('.') + 1));
  }
  return file;
}

Claim choose_claim(std::vector<Claim> claims, std::string_view alias, const std::string& run_id) {
  if (claims.empty()) {
    sys::fail(
        "run {} has no change set; only a grant with `retain` access leaves one. `runwax receipt "
        "list` shows the other runs",
        run_id);
  }
  std::vector<std::string> aliases;
  for (Claim& claim : claims) {
    if (claim.alias == alias || (alias.empty() && claims.size() == 1)) {
      return std::move(claim);
    }
    aliases.push_back(claim.alias);
  }
  sys::fail("run {} has change sets of {}; choose one with --grant", run_id, sys::listed(aliases));
}

void require_changes(const receipt::Receipt& last,
                     const std::vector<receipt::ChangeSummary>& changes) {
  if (!receipt::ends_run(last.event) && changes.empty()) {
    sys::fail(
        "run {} has no change set: it has not ended, and has saved nothing yet. A run with a "
        "`retain` grant saves every few seconds",
        last.run);
  }
  if (last.event != receipt::Event::kExit && changes.empty()) {
    sys::fail(
        "run {0} has no change set: its last receipt is `{1}`; see `runwax receipt show {0:.12}`, "
        "or `runwax receipt list` for another",
        last.run, receipt::event_name(last.event));
  }
}

std::string read_host_directory(const site::PrivateDirectory& stored, const std::string& alias) {
  const std::string name = SetNames(alias).place;
  const json::Document note(stored.path() + "/" + name,
                            sys::read_all(stored.open_file(name, O_RDONLY).get()));
  if (note.root()["version"].number<int>() != kChangeSetVersion) {
    note.root()["version"].fail("a newer runwax wrote this; use that one");
  }
  std::string_view directory = note.root()["directory"].string();
  return directory.starts_with('"') ? take_quoted_name(directory) : std::string(directory);
}

void record_projects(const site::PrivateDirectory& data, const site::PrivateDirectory& stored,
                     const std::string& run_id) {
  std::vector<std::string> projects;
  for (const std::string& alias : list_aliases(stored)) {
    projects.push_back(read_host_directory(stored, alias));
  }
  std::erase(projects, "");
  if (!projects.empty()) {
    receipt::Records(data).add(run_id, {.projects = projects});
  }
}

}  // namespace

std::vector<Claim> claims_of(const receipt::StartedRun& run) {
  std::vector<Claim> claims;
  for (const receipt::ChangeSummary& set : run.changes) {
    const auto planned = run.keys.plan.permissions.grants.find(set.alias);
    const auto view = std::ranges::find(run.surroundings.grants, set.alias, &receipt::View::alias);
    if (planned == run.keys.plan.permissions.grants.end() ||
        view == run.surroundings.grants.end()) {
      sys::fail("the run has changes to {}, and no such grant", sys::quoted(set.alias));
    }
    Claim claim{set.alias,   set.digest, set.files,
                set.omitted, {},         set.secrets,
                set.history, *view,      set.incomplete.has_value(),
                set.lists};
    claim.protect.prefix = view->selected.git ? json::or_default(view->selected.git->prefix) : "";
    for (const auto& patterns : {planned->second.protect, view->protect_linked, set.protect}) {
      std::ranges::copy(json::or_default(patterns), std::back_inserter(claim.protect.patterns));
    }
    claims.push_back(std::move(claim));
  }
  return claims;
}

ChangeSet open_change_set(const site::PrivateDirectory& data,
                          const std::vector<receipt::Receipt>& receipts, std::string_view alias) {
  const receipt::Receipt& last = receipts.back();
  ChangeSet set{.run_id = last.run};
  auto run = last.event == receipt::Event::kRefusal
                 ? receipt::StartedRun()
                 : receipt::StartedRun::read(receipts.front(), last);
  if (!receipt::ends_run(last.event)) {
    run.changes = receipt::read_saved(data, set.run_id);
  }
  require_changes(last, run.changes);
  if (run.changes.empty() && std::ranges::count(run.surroundings.grants, policy::Access::kRetain,
                                                &receipt::View::access) > 0) {
    sys::fail("run {} has no change set: its changes could not be stored, and its stderr said why",
              set.run_id);
  }
  set.claim = choose_claim(claims_of(run), alias, set.run_id);
  const SetNames names(set.claim.alias);
  const auto changes = data.try_subdirectory(kChangesDirectory);
  const auto stored = changes ? changes->try_subdirectory(set.run_id) : std::nullopt;
  if (!stored || (!sys::try_stat(stored->fd(), names.patch) &&
                  !sys::try_stat(stored->fd(), saved_name(set.claim.digest)))) {
    sys::fail("the change set of run {} is gone: it was {}", set.run_id,
              receipt::Records(data).of(set.run_id).dropped ? "dropped" : "pruned or removed");
  }
  set.patch = open_claimed(*stored, names.patch, set.claim.digest);
  set.originals = stored->try_open_linked_file(names.originals);
  if (set.claim.omitted > 0) {
    set.claim.omissions = Originals(set.originals.get()).list(kOmissions);
  }
  set.host_directory = read_host_directory(*stored, set.claim.alias);
  return set;
}

sys::Fd open_bundle(const site::PrivateDirectory& data, const ChangeSet& set) {
  const auto& commits = set.claim.history.commits;
  return commits ? open_claimed(data.subdirectory(kChangesDirectory).subdirectory(set.run_id),
                                SetNames(set.claim.alias).bundle, commits->digest)
                 : sys::Fd();
}

sys::Fd open_input(const site::PrivateDirectory& data, const ChangeSet& set) {
  return sys::open_if_present(data.subdirectory(kChangesDirectory).subdirectory(set.run_id).fd(),
                              SetNames(set.claim.alias).input, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
}

sys::Fd open_kept(const site::PrivateDirectory& data, const std::string& run_id,
                  const receipt::StartedRun& run) {
  const auto stored = data.subdirectory(kChangesDirectory).try_subdirectory(run_id);
  if (!run.exit) {
    return stored ? stored->try_open_linked_file(kKeptFile) : sys::Fd();
  }
  if (run.exit->kept && !stored) {
    sys::fail("what it kept is gone: it was pruned or removed");
  }
  return run.exit->kept ? open_claimed(*stored, kKeptFile, run.exit->kept->digest) : sys::Fd();
}

sys::Fd hold_change_sets(const site::PrivateDirectory& data) {
  sys::Fd changes = sys::open_file(data.subdirectory(kChangesDirectory).fd(), ".", O_RDONLY);
  sys::lock_file(changes.get(), LOCK_SH, "the change sets");
  return changes;
}

json::Value ChangeSet::to_json(const receipt::RunSummary& run) const {
  json::Value report = run.identity();
  report.add("alias", claim.alias);
  report.add("digest", claim.digest.text());
  report.add("omitted", claim.omitted);
  report.add("incomplete", claim.incomplete);
  report.add("secrets", json::array(claim.secrets));
  report.add("commits",
             claim.history.commits ? json::encode(*claim.history.commits) : json::Value());
  report.add("git_error",
             claim.history.git_error ? json::Value(*claim.history.git_error) : json::Value());
  return report;
}

sys::Fd open_host_directory(const ChangeSet& set) {
  if (set.host_directory.empty()) {
    sys::fail("grant {} came from the library; name a directory with --to", set.claim.alias);
  }
  sys::Fd tree = sys::try_open_resolved(AT_FDCWD, set.host_directory, O_RDONLY | O_DIRECTORY,
                                        RESOLVE_NO_SYMLINKS);
  if (!tree) {
    sys::fail("open {}: {}; name the directory with --to", set.host_directory,
              errno == ELOOP ? "a symlink has taken its place" : sys::describe_errno(errno));
  }
  return tree;
}

void record_projects_of_change_sets(const site::PrivateDirectory& data) {
  receipt::for_each_unrecorded(data, [&](const std::string& run_id) {
    try {
      const auto stored = run_id == kOutgoingChanges
                              ? std::nullopt
                              : data.subdirectory(kChangesDirectory).try_subdirectory(run_id);
      if (stored) {
        record_projects(data, *stored, run_id);
      }
      return true;
    } catch (const sys::Error& error) {
      sys::log_warning(fmt::format("record the project of run {}: {}", run_id, error.what()));
      return false;
    }
  });
}

bool has_change_sets(const site::PrivateDirectory& data, const std::string& run_id) {
  return sys::try_stat(data.fd(), sys::join_path(kChangesDirectory, run_id)).has_value();
}

}  // namespace runwax::changes
