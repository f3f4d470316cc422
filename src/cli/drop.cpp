#include <algorithm>
#include <map>

#include "runwax/changes/removal.hpp"
#include "runwax/cli/chosen_run.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/sys/log.hpp"

namespace runwax::cli {
namespace {

using Runs = std::vector<receipt::RunSummary>;

// All that share the run's first one. Those that are about to be dropped count as dropped.
Runs runs_of_line(const site::Site& site, const std::string& run_id, const Runs& to_drop) {
  const receipt::Records records(site.data);
  const auto first_of = [&](const std::string& run) {
    const std::string first = records.of(run).first_of_line;
    return first.empty() ? run : first;
  };
  const std::string first = first_of(run_id);
  Runs runs;
  for (const std::string& other : records.run_ids()) {
    try {
      if (first_of(other) == first) {
        receipt::RunSummary& run = runs.emplace_back(open_run(site, other).summary);
        run.dropped |= std::ranges::count(to_drop, other, &receipt::RunSummary::run) > 0;
      }
    } catch (const sys::Error& error) {
      sys::log_debug(error.what());  // it has no receipts, and so no work
    }
  }
  return runs;
}

// A save, or a change set with omissions, may lack what its run inherited. So may all after it.
void require_no_need_of(const receipt::RunSummary& run, const std::string& alias,
                        const Runs& line) {
  struct Heir {
    std::string run;
    bool may_lack_work = false;
  };
  for (std::vector<Heir> heirs{{run.run}}; !heirs.empty();) {
    const Heir earlier = heirs.back();
    heirs.pop_back();
    for (const receipt::RunSummary& later : line) {
      if (later.continues != earlier.run) {
        continue;
      }
      const auto own = std::ranges::find(later.changes, alias, &receipt::ChangeSummary::alias);
      const bool may_lack_work = earlier.may_lack_work || later.state == "running" ||
                                 own == later.changes.end() || own->omitted > 0 ||
                                 own->history.git_error;
      if (later.dropped) {
        heirs.push_back({later.run, may_lack_work});
      } else if (may_lack_work) {
        const bool is_going = later.state == "running";
        sys::fail(
            "run {:.12} continues run {:.12}, and {}; nothing was dropped. Take the earlier run's "
            "work first, or {}",
            later.run, run.run, is_going ? "has not ended" : "may lack some of its work",
            is_going ? "wait for that end" : "drop both");
      }
    }
  }
}

// `apply` of a later run needs a patch only if the project has it, or may yet get it. A run that
// changed nothing has the same patch as the one before.
void forget_untaken(const site::Site& site, const receipt::ChangeSummary& set, const Runs& line) {
  const bool is_needed = std::ranges::any_of(line, [&](const receipt::RunSummary& run) {
    return (!run.dropped || receipt::Records(site.data).of(run.run).may_be_taken(set.alias)) &&
           std::ranges::any_of(run.changes, [&](const receipt::ChangeSummary& other) {
             return other.alias == set.alias && other.digest == set.digest;
           });
  });
  for (const receipt::RunSummary& later : line) {
    if (!is_needed && !later.dropped) {
      changes::forget_earlier_patch(site.data, later.run, set);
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
      "The patches, the commits, the kept files and the transcript are gone for good. The receipts "
      "stay, and a run that continues one of these keeps all its work.");
  arguments.example("This project's newest run is of no use", "runwax drop last");
  arguments.parse();
  names.insert(names.begin(), first);

  const site::Site site = open_settled_site(globals);
  // All are found first, so that a slip in one name drops nothing.
  Runs runs;
  for (const std::string& name : names) {
    const VerifiedRun run = open_run(site, name, Elsewhere::kRefused);
    if (run.summary.state == "running" || run.was_refused()) {
      sys::fail("run {:.12} {}; nothing was dropped", run.summary.run,
                run.was_refused() ? "was refused, and left nothing" : "has not ended");
    }
    runs.push_back(run.summary);
  }
  std::map<std::string, Runs> lines;
  for (const receipt::RunSummary& run : runs) {
    lines[run.run] = runs_of_line(site, run.run, runs);
    for (const receipt::ChangeSummary& set : run.changes) {
      if (!run.dropped && !sys::contains(run.applied, set.alias) &&
          (set.files > 0 || set.history.commits)) {
        require_no_need_of(run, set.alias, lines[run.run]);
      }
    }
  }
  json::Value report = json::array();
  for (const receipt::RunSummary& run : runs) {
    changes::drop_change_sets(site.data, run.run);
    for (const receipt::ChangeSummary& set : run.changes) {
      forget_untaken(site, set, lines.at(run.run));
    }
    report.push(run.identity());
    print(as_json ? "" : fmt::format("dropped {}\n", run.headline()));
  }
  if (as_json) {
    print_json(report);
  }
  return 0;
}

}  // namespace runwax::cli
