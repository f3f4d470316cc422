#include "amending.hpp"

#include "runwax/cli/chosen_run.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/receipt/marker.hpp"

namespace runwax::cli {
namespace {

// Longer than a signer and its replacement may take.
constexpr std::chrono::minutes kTimeToAmend{2};

messages::LiveAnswer give_order(const site::PrivateDirectory& data, const receipt::RunSummary& run,
                                const messages::LiveOrder& order) {
  if (run.state != "running") {
    sys::fail("it has ended ({})", run.result());
  }
  messages::LiveAnswer answer;
  try {
    answer = messages::ask_supervisor(data, run.run, order, kTimeToAmend);
  } catch (const sys::Error& error) {
    if (error.code() == ECONNREFUSED || !receipt::Marker::is_held(data, run.run)) {
      sys::fail("it has ended");
    }
    if (error.code() == ENOENT) {
      sys::fail("{}", kSupervisorIsDeaf);
    }
    sys::fail("{}; `runwax receipt show {:.12}` says whether it was amended", error.what(),
              run.run);
  }
  if (!answer.amendment) {
    sys::fail("{}", answer.error.value_or("its supervisor does not know that order"));
  }
  return answer;
}

}  // namespace

void amend_run(const Globals& globals, const std::string& name, const messages::LiveOrder& order,
               bool as_json) {
  const site::Site site = open_settled_site(globals);
  const receipt::RunSummary run = open_live_run(site, name, Elsewhere::kRefused).summary;
  const messages::LiveAnswer answer =
      sys::with_context(fmt::format("{} run {:.12}", order.allow ? "widen" : "extend", run.run),
                        [&] { return give_order(site.data, run, order); });
  const receipt::Amend& amendment = answer.amendment.value();
  if (as_json) {
    json::Value report = run.identity();
    json::add_members(report, amendment);
    report.add("anchor", json::encode(answer.anchor));
    print_json(report);
  } else if (amendment.wall_limit) {
    print(fmt::format("run {:.12} now has a wall limit of {}\n", run.run,
                      sys::format_duration(amendment.wall_limit->length)));
  } else {
    print(fmt::format("run {:.12} {} {}\n", run.run,
                      answer.anchor ? "may now reach" : "has the rule already:",
                      sys::printable(amendment.allowed.value_or(""))));
  }
}

}  // namespace runwax::cli
