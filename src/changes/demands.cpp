#include "runwax/changes/demands.hpp"

#include "runwax/sys/text.hpp"

namespace runwax::changes {

std::vector<Demand> demand_good_end(const receipt::Receipt& exit, const Tolerance& tolerance) {
  const json::Value& outcome = exit.predicate().value()["outcome"];
  std::string failure;
  if (const std::string& cause = outcome["cause"].text(); cause != "exited") {
    failure = fmt::format("the run did not exit by itself: its cause is `{}`", cause);
  } else if (outcome["exit_code"] != json::Value(0)) {
    failure = "the run failed, with exit code " + outcome["exit_code"].text();
  } else if (const json::Value& signal = outcome["interrupted_by"]; !signal.is_null()) {
    // A program that shuts down in good order has not finished its work.
    failure = "the run was told to stop, by signal " + signal.text();
  }
  std::vector<std::string> limits;
  for (const json::Value& limit : outcome["limits_hit"].items()) {
    limits.push_back(limit.text());
  }
  const std::string hit = outcome["limits_hit"] == json::array()
                              ? ""
                              : "the run hit a limit: " + sys::join(limits, ", ");
  return {{"outcome", failure, "exited with 0", "--allow-failure", tolerance.failure},
          {"limits", hit, "none was hit", "--allow-limits", tolerance.limits}};
}

Demand demand_every_change(const Claim& claim, const Tolerance& tolerance) {
  const std::string fault = fmt::format(
      "the patch lacks {} of the run's changes to {}: hidden paths, paths that git refuses, or "
      "files past the disk limit",
      claim.omitted, claim.alias);
  return {"omitted", claim.omitted == 0 ? "" : fault, "", "--allow-omitted", tolerance.omitted};
}

}  // namespace runwax::changes
