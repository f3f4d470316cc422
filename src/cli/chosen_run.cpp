#include "runwax/cli/chosen_run.hpp"

#include <filesystem>

#include "runwax/cli/verb.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

// Empty if it was removed.
std::filesystem::path working_directory() {
  std::error_code removed;
  return std::filesystem::current_path(removed);
}

// Of the nearest project at or above the working directory that has one.
std::optional<receipt::FoundRun> find_last_run_here(const receipt::Records& records,
                                                    const receipt::Snapshot& journal) {
  const std::filesystem::path start = working_directory();
  for (auto here = start; !here.empty();
       here = here.has_relative_path() ? here.parent_path() : "") {
    const auto is_of_here = [&](const std::string& run_id) {
      const receipt::Record record = records.of(run_id);
      return sys::contains(record.projects, here.native()) ||
             (here == start && sys::contains(record.holders_of_files(), here.native()));
    };
    if (auto run =
            records.may_name(here) ? receipt::find_last_run(journal, is_of_here) : std::nullopt) {
      return run;
    }
  }
  return std::nullopt;
}

// Whether a person in the project `own` may have started a run of `other` from here.
bool is_close(const std::string& other, const std::string& own) {
  return other.empty() || sys::path_within(other, own) || sys::path_within(own, other);
}

std::string short_id(const receipt::FoundRun& run) {
  return run.id.substr(0, receipt::kShortRunIdSize);
}

receipt::FoundRun choose_last_run(const site::PrivateDirectory& data,
                                  const receipt::Snapshot& journal, Elsewhere elsewhere) {
  const receipt::Records records(data);
  receipt::FoundRun newest = receipt::find_run(journal, "last");
  const std::string project = records.of(newest.id).project();
  if (const auto own = find_last_run_here(records, journal)) {
    if (own->id != newest.id && is_close(project, records.of(own->id).project())) {
      print_note(fmt::format("`last` is this project's newest run; run {}, of {}, is newer",
                             short_id(newest), project.empty() ? "no project" : project));
    }
    return *own;
  }
  const std::string described = fmt::format(
      "this directory is in no project that has runs, and the newest of all is run {}, of {}",
      short_id(newest), project.empty() ? "no project" : project);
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

}  // namespace runwax::cli
