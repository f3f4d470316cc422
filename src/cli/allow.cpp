#include "amending.hpp"
#include "runwax/cli/chosen_run.hpp"
#include "runwax/cli/operator_verbs.hpp"

namespace runwax::cli {

int allow_verb(const Globals& globals, Arguments& arguments) {
  std::string name;
  std::string rule;
  bool as_json = false;
  arguments.operand("RUN", name, kRunOperandHelp);
  arguments.operand("RULE", rule, "an egress rule as the policy has them, such as pypi.org:443");
  arguments.flag("--json", as_json, "print JSON");
  arguments.describe(
      "The rule holds for this run alone, once an `amend` receipt is signed. `gate` then needs "
      "--allow-amended.");
  arguments.example("Let the run that is going on here reach PyPI",
                    "runwax allow last pypi.org:443 || echo it has ended");
  arguments.parse();
  const auto parsed = parse_argument("", [&] { return policy::EgressRule::parse(rule); });
  if (parsed.host == "localhost" && !parsed.may_be_private) {
    sys::fail(
        "localhost is a private address, so this rule would reach nothing; allow '{};private'",
        parsed.text());
  }

  amend_run(globals, name, {.allow = parsed}, as_json);
  return 0;
}

}  // namespace runwax::cli
