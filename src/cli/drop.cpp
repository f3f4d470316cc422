#include "runwax/changes/store.hpp"
#include "runwax/cli/chosen_run.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"

namespace runwax::cli {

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
  json::Value report = json::array();
  for (const receipt::RunSummary& run : runs) {
    changes::drop_change_sets(site.data, run.run);
    report.push(run.identity());
    print(as_json ? "" : fmt::format("dropped {}\n", run.headline()));
  }
  if (as_json) {
    print_json(report);
  }
  return 0;
}

}  // namespace runwax::cli
