#include "runwax/changes/demands.hpp"

#include "runwax/sys/text.hpp"

namespace runwax::changes {

std::vector<Demand> demand_good_end(const receipt::Outcome& outcome, const Tolerance& tolerance) {
  std::string failure;
  if (outcome.cause != receipt::Outcome::kExited || !outcome.exit_code) {
    failure = fmt::format("the run did not exit by itself: its cause is `{}`", outcome.cause);
  } else if (outcome.exit_code != 0) {
    failure = fmt::format("the run failed, with exit code {}", *outcome.exit_code);
  } else if (outcome.interrupted_by) {
    // A program that shuts down in good order has not finished its work.
    failure = fmt::format("the run was told to stop, by signal {}", *outcome.interrupted_by);
  }
  const std::string hit = outcome.limits_hit.empty()
                              ? ""
                              : "the run hit a limit: " + sys::join(outcome.limits_hit, ", ");
  return {{"outcome", failure, "exited with 0", "--allow-failure", tolerance.failure},
          {"limits", hit, "none was hit", "--allow-limits", tolerance.limits}};
}

Demand demand_every_change(const Claim& claim, const Tolerance& tolerance) {
  const std::string fault =
      fmt::format("the patch lacks {} of the run's changes to {}{}", claim.omitted, claim.alias,
                  claim.omissions.empty() ? ", such as hidden paths or files past the disk limit"
                                          : ": " + list_paths(claim.omissions));
  return {"omitted", claim.omitted == 0 ? "" : fault, "", "--allow-omitted", tolerance.omitted};
}

}  // namespace runwax::changes
