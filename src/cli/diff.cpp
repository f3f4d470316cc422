#include <cstdlib>

#include "runwax/changes/compare.hpp"
#include "runwax/changes/demands.hpp"
#include "runwax/changes/protected.hpp"
#include "runwax/changes/show.hpp"
#include "runwax/changes/store.hpp"
#include "runwax/cli/chosen_run.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/sys/text.hpp"
#include "taken_work.hpp"

namespace runwax::cli {
namespace {

bool wants_colour() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread
  const char* const refusal = std::getenv("NO_COLOR");
  return refusal == nullptr || *refusal == '\0';
}

void print_patch(int patch) {
  changes::BufferedFile output(STDOUT_FILENO);
  if (::isatty(STDOUT_FILENO) == 1) {
    changes::show_patch(patch, wants_colour(), output.sink());
  } else {
    views::read_range(patch, 0, std::numeric_limits<uint64_t>::max(), output.sink());
  }
  output.flush();
}

struct DiffFlags {
  std::string run;
  std::string other;
  std::string alias;
  bool stat = false;
  bool bundle = false;
  bool allow_secrets = false;
  bool json = false;
};

DiffFlags parse_diff_flags(Arguments& arguments) {
  DiffFlags flags;
  arguments.operand("RUN", flags.run, kRunOperandHelp);
  arguments.optional_operand(
      "OTHER", flags.other,
      "a run of the same input; the patch then leads from RUN's files to its");
  arguments.option("--grant ALIAS", flags.alias, "which change set, if the run has several");
  arguments.flag("--stat", flags.stat, "list the files instead");
  arguments.flag("--bundle", flags.bundle, "print the git bundle of the run's commits instead");
  arguments.flag("--allow-secrets", flags.allow_secrets,
                 "print a patch that holds a secret's value");
  arguments.flag("--json", flags.json, "list the files as JSON");
  arguments.describe("Piped, it prints the very bytes that the receipt names.");
  arguments.example("Which files did this project's newest run change?", "runwax diff last --stat");
  arguments.example("Keep its patch", "runwax diff last > run.patch");
  arguments.parse();
  if (flags.bundle &&
      (flags.stat || flags.json || !flags.other.empty() || ::isatty(STDOUT_FILENO) == 1)) {
    throw UsageError(
        "--bundle takes one run, neither --stat nor --json, and a file or a pipe for its output");
  }
  return flags;
}

struct ShownRun {
  receipt::RunSummary summary;
  changes::ChangeSet set;
};

ShownRun open_shown(const site::Site& site, const std::string& name, const DiffFlags& flags) {
  const auto [receipts, summary] = open_run(site, name);
  ShownRun run{summary, changes::open_change_set(site.data, receipts, flags.alias)};
  if (!flags.json) {
    print_note(summary.headline());
    if (run.set.claim.incomplete) {
      print_note(
          "incomplete: these are the changes that were saved last, and not those of the run's end");
    }
    tell_of_commits(site.data, run.set);
  }
  if (const changes::Demand whole = changes::demand_every_change(run.set.claim, {});
      !whole.holds()) {
    print_note(whole.fault);
  }
  return run;
}

void print_bundle(const site::Site& site, const changes::ChangeSet& set, bool allow_secrets) {
  const auto& commits = set.claim.history.commits;
  if (!commits) {
    sys::fail("run {} has no commits", set.run_id);
  }
  if (!commits->secrets.empty() && !allow_secrets) {
    sys::fail("a commit holds the value of secret {}; --allow-secrets prints it all the same",
              sys::join(commits->secrets, ", "));
  }
  print_patch(changes::open_bundle(site.data, set).get());
}

void print_changes(const ShownRun& run, const DiffFlags& flags) {
  const changes::ChangeSet& set = run.set;
  json::Value report = set.to_json(run.summary);
  // The name of a file may hold the value too.
  if (!set.claim.secrets.empty() && !flags.allow_secrets) {
    if (!flags.json) {
      sys::fail("the patch holds the value of secret {}; --allow-secrets prints it all the same",
                sys::join(set.claim.secrets, ", "));
    }
    report.set("files", nullptr);
    report.set("protected", nullptr);
    print_json(report);
    return;
  }
  if (!flags.stat && !flags.json) {
    print_patch(set.patch.get());
    return;
  }
  const auto files = changes::summarize_stored(set.patch.get());
  const auto guarded = changes::protected_paths(files, set.claim.protect);
  if (flags.json) {
    report.set("files", changes::changes_to_json(files));
    report.set("protected", json::array(guarded));
    print_json(report);
  } else {
    print(changes::describe_changes(files));
    print(guarded.empty() ? "" : fmt::format(" protected: {}\n", changes::list_paths(guarded)));
  }
}

}  // namespace

int diff_verb(const Globals& globals, Arguments& arguments) {
  const DiffFlags flags = parse_diff_flags(arguments);
  const site::Site site = open_settled_site(globals);
  ShownRun run = open_shown(site, flags.run, flags);
  if (flags.bundle) {
    print_bundle(site, run.set, flags.allow_secrets);
    return 0;
  }
  if (!flags.other.empty()) {
    ShownRun other = open_shown(site, flags.other, flags);
    other.set = changes::compare_change_sets(site.data, run.set, std::move(other.set));
    run = std::move(other);
  }
  print_changes(run, flags);
  return 0;
}

}  // namespace runwax::cli
