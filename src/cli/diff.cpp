#include <cstdlib>

#include "runwax/changes/demands.hpp"
#include "runwax/changes/protected.hpp"
#include "runwax/changes/show.hpp"
#include "runwax/changes/store.hpp"
#include "runwax/cli/chosen_run.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

bool wants_colour() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread
  const char* const refusal = std::getenv("NO_COLOR");
  return refusal == nullptr || *refusal == '\0';
}

void print_patch(int patch) {
  changes::BufferedFile output(STDOUT_FILENO);
  const views::Sink sink = [&](std::string_view bytes) { output.write(bytes); };
  if (::isatty(STDOUT_FILENO) == 1) {
    changes::show_patch(patch, wants_colour(), sink);
  } else {
    views::read_range(patch, 0, std::numeric_limits<uint64_t>::max(), sink);
  }
  output.flush();
}

}  // namespace

int diff_verb(const Globals& globals, Arguments& arguments) {
  std::string run;
  std::string alias;
  bool stat = false;
  bool allow_secrets = false;
  bool as_json = false;
  arguments.operand("RUN", run, kRunOperandHelp);
  arguments.option("--grant ALIAS", alias, "which change set, if the run has several");
  arguments.flag("--stat", stat, "list the files instead");
  arguments.flag("--allow-secrets", allow_secrets, "print a patch that holds a secret's value");
  arguments.flag("--json", as_json, "list the files as JSON");
  arguments.describe("Piped, it prints the very bytes that the receipt names.");
  arguments.example("Which files did this project's newest run change?", "runwax diff last --stat");
  arguments.example("Keep its patch", "runwax diff last > run.patch");
  arguments.parse();

  const site::Site site = open_settled_site(globals);
  const auto [receipts, summary] = open_run(site, run);
  const changes::ChangeSet set = changes::open_change_set(site.data, receipts, alias);
  if (!as_json) {
    print_note(summary.headline());
  }
  if (const changes::Demand whole = changes::demand_every_change(set.claim, {}); !whole.holds()) {
    print_note(whole.fault);
  }
  // The name of a file may hold the value too.
  if (!set.claim.secrets.empty() && !allow_secrets) {
    if (!as_json) {
      sys::fail("the patch holds the value of secret {}; --allow-secrets prints it all the same",
                sys::join(set.claim.secrets, ", "));
    }
    json::Value report = set.to_json(summary);
    report.set("files", nullptr);
    report.set("protected", nullptr);
    print(json::pretty(report));
    return 0;
  }
  if (!stat && !as_json) {
    print_patch(set.patch.get());
    return 0;
  }
  const auto files = changes::PatchReader(set.patch.get()).summarize();
  const auto guarded = changes::protected_paths(files, set.claim.protect);
  if (as_json) {
    json::Value report = set.to_json(summary);
    report.set("files", changes::changes_to_json(files));
    report.set("protected", json::array(guarded));
    print(json::pretty(json::printable(report)));
  } else {
    print(changes::describe_changes(files));
    print(guarded.empty() ? "" : fmt::format(" protected: {}\n", changes::list_paths(guarded)));
  }
  return 0;
}

}  // namespace runwax::cli
