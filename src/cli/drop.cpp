#include <algorithm>
#include <map>

#include "runwax/changes/store.hpp"
#include "runwax/cli/chosen_run.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/sys/log.hpp"

namespace runwax::cli {
namespace {

// Those that are not dropped, in the line that the run belongs to.
std::vector<receipt::RunSummary> runs_of_line(const site::Site& site, const std::string& run_id) {
  const receipt::Records records(site.data);
  const std::string first = records.of(run_id).first_of_line;
  std::vector<receipt::RunSummary> runs;
  for (const std::string& other : records.run_ids()) {
    if (const receipt::Record record = records.of(other);
        record.first_of_line == (first.empty() ? run_id : first) && !record.dropped) {
      try {
        runs.push_back(open_run(site, other).summary);
      } catch (const sys::Error& error) {
        sys::log_debug(error.what());  // it has no receipts, and so no work
      }
    }
  }
  return runs;
}

// A save, or a change set with omissions, may lack what its run inherited.
void require_no_need_of(const receipt::RunSummary& run, const receipt::RunSummary& later) {
  for (const receipt::ChangeSummary& set : run.changes) {
    const auto own = std::ranges::find(later.changes, set.alias, &receipt::ChangeSummary::alias);
    if (later.continues == run.run && !run.dropped && !sys::contains(run.applied, set.alias) &&
        (set.files > 0 || set.history.commits) &&
        (later.state == "running" || own == later.changes.end() || own->omitted > 0 ||
         own->history.git_error)) {
      sys::fail(
          "run {:.12} continues run {:.12}, and {}; nothing was dropped. Take the earlier run's "
          "work first, or drop both",
          later.run, run.run,
          later.state == "running" ? "has not ended" : "may lack some of its work");
    }
  }
}

// `apply` of a later run needs a patch only if the project has it.
void forget_untaken(const site::Site& site, const receipt::RunSummary& run,
                    const std::vector<receipt::RunSummary>& line) {
  for (const receipt::ChangeSummary& set : run.changes) {
    for (const receipt::RunSummary& later : line) {
      if (!sys::contains(run.applied, set.alias)) {
        changes::forget_earlier_patch(site.data, later.run, set);
      }
    }
  }
}

}  // namespace

int drop_verb(const Globals& globals, Arguments& arguments) {
  std::string first;
  std::vector<std::string> names;
  bool as_json = false;
  arguments.operand("RUN", first, kRunOperandHelp);
  arguments.optional_operands("OTHER", names, "further runs");
  arguments.flag("--json", as_json, "print JSON");
  arguments.describe(
      "The patches, the commits and the kept files are gone for good. The receipts stay, and a run "
      "that continues one of these keeps all its work.");
  arguments.example("This project's newest run is of no use", "runwax drop last");
  arguments.parse();
  names.insert(names.begin(), first);

  const site::Site site = open_settled_site(globals);
  // All are found first, so that a slip in one name drops nothing.
  std::vector<receipt::RunSummary> runs;
  for (const std::string& name : names) {
    if (runs.emplace_back(open_run(site, name, Elsewhere::kRefused).summary).state == "running") {
      sys::fail("run {:.12} has not ended; nothing was dropped", runs.back().run);
    }
  }
  std::map<std::string, std::vector<receipt::RunSummary>> lines;
  for (const receipt::RunSummary& run : runs) {
    for (const receipt::RunSummary& later : lines[run.run] = runs_of_line(site, run.run)) {
      if (std::ranges::count(runs, later.run, &receipt::RunSummary::run) == 0) {
        require_no_need_of(run, later);
      }
    }
  }
  json::Value report = json::array();
  for (const receipt::RunSummary& run : runs) {
    changes::drop_change_sets(site.data, run.run);
    forget_untaken(site, run, lines.at(run.run));
    report.push(run.identity());
    print(as_json ? "" : fmt::format("dropped {}\n", run.headline()));
  }
  if (as_json) {
    print_json(report);
  }
  return 0;
}

}  // namespace runwax::cli
