#include "runwax/cli/operator_verbs.hpp"
#include "runwax/plan/enrolment.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/time.hpp"

namespace runwax::cli {
namespace {

json::Value enrolment_to_json(const plan::Enrolment& enrolment) {
  json::Value report = enrolment.to_json();
  report.set("state", enrolment.state());
  return report;
}

void print_enrolments(const std::vector<plan::Enrolment>& enrolments, bool as_json) {
  json::Value list = json::array();
  std::vector<std::vector<std::string>> rows{
      {"NAME", "UNDER", "GENERATION", "STATE", "EXPIRES", "DIRECTORY"}};
  for (const plan::Enrolment& one : enrolments) {
    const std::string time = one.expires ? sys::format_time(*one.expires) : "";
    list.push(enrolment_to_json(one));
    rows.push_back({one.name, one.under, std::to_string(one.generation), std::string(one.state()),
                    time.empty() ? "never" : time.substr(0, time.find('.')) + "Z", one.directory});
  }
  if (as_json) {
    print_json(list);
  } else {
    print_table(rows);
  }
}

}  // namespace

int enroll_verb(const Globals& globals, Arguments& arguments) {
  std::string directory;
  std::string under;
  std::string name;
  std::optional<std::string> ttl;
  std::optional<std::string> revoke;
  bool list = false;
  bool as_json = false;
  arguments.optional_operand("DIR", directory, "a directory beneath the path's `within`");
  arguments.option("--under ALIAS", under, "the policy's path whose rules it gets");
  arguments.option("--as NAME", name, "its alias, for io.runwax.grant.NAME");
  arguments.option("--ttl DURATION", ttl, "how long it may start runs, such as 8h");
  arguments.option("--revoke NAME", revoke, "end the enrolment of this name");
  arguments.flag("--list", list, "show all enrolments");
  arguments.flag("--json", as_json, "print JSON");
  arguments.describe(
      "A plan then asks for the directory by that alias, and needs no mount. Give DIR with --under "
      "and --as, or --list, or --revoke.");
  arguments.example("Allow io.runwax.grant.shop for a week, then end that early",
                    "runwax enroll ~/src/shop --under workspace --as shop --ttl 7d\n"
                    "runwax enroll --list\n"
                    "runwax enroll --revoke shop");
  arguments.parse();
  const bool adds = !directory.empty() || !under.empty() || !name.empty() || ttl;
  const bool complete = !directory.empty() && !under.empty() && !name.empty();
  if (adds ? !complete || revoke || list : revoke.has_value() == list) {
    throw UsageError("give DIR --under ALIAS --as NAME, or --revoke NAME, or --list");
  }
  const auto lifetime = parse_argument(
      "--ttl: ", [&] { return ttl ? std::optional(policy::parse_lifetime(*ttl)) : std::nullopt; });

  const site::Site site = site::Site::open(globals.config_dir(), globals.state_root);
  if (list) {
    print_enrolments(plan::list_enrolments(site.data), as_json);
    return 0;
  }
  const plan::Enrolment enrolment = revoke ? plan::revoke_enrolment(site.data, *revoke)
                                           : plan::enroll(site, directory, under, name, lifetime);
  if (as_json) {
    print_json(enrolment_to_json(enrolment));
  } else {
    print(fmt::format("{} {} as {}, generation {}\n", revoke ? "revoked" : "enrolled",
                      sys::printable(enrolment.directory), enrolment.name, enrolment.generation));
  }
  return 0;
}

}  // namespace runwax::cli
