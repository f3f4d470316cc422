#include "runwax/cli/chosen_run.hpp"

#include <filesystem>

#include "runwax/cli/verb.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::cli {
namespace {

// Whether a person in the project `own` may have started a run of `other` from here.
bool is_close(const std::string& other, const std::string& own) {
  return other.empty() || sys::path_within(other, own) || sys::path_within(own, other);
}

receipt::FoundRun choose_last_run(const site::PrivateDirectory& data,
                                  const receipt::Snapshot& journal, Elsewhere elsewhere) {
  const receipt::Records records(data);
  receipt::FoundRun newest = receipt::find_run(journal, "last");
  const std::string project = records.of(newest.id).project();
  if (const auto own = find_project_here(journal)) {
    if (own->last.id != newest.id && is_close(project, records.of(own->last.id).project())) {
      print_note(fmt::format("`last` is this project's newest run; run {:.12}, of {}, is newer",
                             newest.id, project.empty() ? "no project" : project));
    }
    return own->last;
  }
  const std::string described = fmt::format(
      "this directory is in no project that has runs, and the newest of all is run {:.12}, of {}",
      newest.id, project.empty() ? "no project" : project);
  if (elsewhere == Elsewhere::kRefused) {
    sys::fail(
        "{}; nothing was changed. Go to the project, give the run's id for `last`, or add --to",
        described);
  }
  if (!project.empty()) {
    print_note(described);
  }
  return newest;
}

}  // namespace

std::optional<receipt::FoundProject> find_project_here(const receipt::Snapshot& journal) {
  std::error_code removed;  // the path is then empty
  return receipt::find_project(journal, std::filesystem::current_path(removed));
}

receipt::FoundRun choose_run(const site::PrivateDirectory& data, const receipt::Snapshot& journal,
                             std::string_view name, Elsewhere elsewhere) {
  return name == "last" ? choose_last_run(data, journal, elsewhere)
                        : receipt::find_run(journal, name);
}

VerifiedRun open_run(const site::Directories& directories, std::string_view name,
                     Elsewhere elsewhere) {
  const receipt::Snapshot journal(directories);
  VerifiedRun run{
      receipt::read_run(journal, choose_run(directories.data, journal, name, elsewhere))};
  receipt::verify_run(journal, run.receipts, journal.public_key());
  for (const receipt::Receipt& one : run.receipts) {
    run.summary.add(one);
  }
  run.summary.complete(directories.data);
  return run;
}

VerifiedRun open_live_run(const site::Directories& directories, std::string_view name,
                          Elsewhere elsewhere) {
  VerifiedRun run = open_run(directories, name, elsewhere);
  if (name == "last" && run.was_refused()) {
    const receipt::Snapshot journal(directories);
    const auto here = find_project_here(journal);
    if (const auto last =
            here ? receipt::find_last_started(journal, here->project) : std::nullopt) {
      if (VerifiedRun started = open_run(directories, last->id);
          started.summary.state == "running") {
        return started;
      }
    }
  }
  return run;
}

}  // namespace runwax::cli
