#include "runwax/cli/chosen_run.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"

namespace runwax::cli {

int receipt_show_verb(const Globals& globals, Arguments& arguments) {
  std::string name;
  bool as_json = false;
  arguments.operand("RUN", name, kRunOperandHelp);
  arguments.flag("--json", as_json, "print JSON, with each receipt's statement");
  arguments.describe("Verifies the run's receipts first.");
  arguments.example("This project's newest run", "runwax receipt show last");
  arguments.parse();

  const auto [receipts, summary] = open_run(open_settled_site(globals), name);
  json::Value statements = json::array();
  for (const receipt::Receipt& one : receipts) {
    statements.push(one.statement.value());
  }
  json::Value report = summary.to_json();
  report.add("anchor", receipts.back().anchor.text());
  report.add("receipts", std::move(statements));
  if (as_json) {
    print_json(report);
  } else {
    print(receipt::describe_run(summary, receipts));
  }
  return 0;
}

}  // namespace runwax::cli
