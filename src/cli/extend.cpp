#include "amending.hpp"
#include "runwax/cli/chosen_run.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::cli {

int extend_verb(const Globals& globals, Arguments& arguments) {
  std::string name;
  std::string duration;
  bool as_json = false;
  arguments.operand("RUN", name, kRunOperandHelp);
  arguments.operand("DURATION", duration, "how much is added to its wall limit, such as 30m");
  arguments.flag("--json", as_json, "print JSON");
  arguments.describe(
      "The limit grows once an `amend` receipt is signed. `gate` then needs --allow-amended.");
  arguments.example("Give the run that is going on here half an hour more",
                    "runwax extend last 30m || echo it has ended");
  arguments.parse();
  const sys::Duration more = parse_argument("", [&] { return sys::parse_duration(duration); });
  if (more <= sys::Duration::zero()) {
    throw UsageError(fmt::format("{} adds no time", sys::quoted(duration)));
  }

  amend_run(globals, name, {.extend = policy::Seconds{more}}, as_json);
  return 0;
}

}  // namespace runwax::cli
