#include "runwax/changes/apply.hpp"

#include "runwax/changes/demands.hpp"
#include "runwax/changes/protected.hpp"
#include "runwax/changes/show.hpp"
#include "runwax/changes/store.hpp"
#include "runwax/cli/chosen_run.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/plan/sources.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

sys::Fd open_tree_to_patch(const site::Site& site, const changes::ChangeSet& set,
                           const std::optional<std::string>& given) {
  sys::Fd tree = given ? sys::open_file(AT_FDCWD, *given, O_RDONLY | O_DIRECTORY)
                       : changes::open_host_directory(set);
  if (given) {
    plan::Fence(site).require_apart(tree.get(), "the directory to patch");
  }
  return tree;
}

// Those that do not hold.
std::vector<changes::Demand> unmet_demands(const VerifiedRun& run, const changes::Claim& claim,
                                           const changes::Tolerance& tolerance) {
  std::vector<changes::Demand> demands = changes::demand_good_end(*run.summary.outcome, tolerance);
  demands.push_back(changes::demand_every_change(claim, tolerance));
  std::erase_if(demands, [](const changes::Demand& demand) { return demand.holds(); });
  return demands;
}

std::vector<std::string> needed_flags(const std::vector<changes::Demand>& unmet,
                                      const changes::Applied& applied) {
  std::vector<std::string> flags;
  std::ranges::transform(unmet, std::back_inserter(flags), &changes::Demand::flag);
  if (!applied.protected_paths.empty()) {
    flags.emplace_back("--allow-protected");
  }
  return flags;
}

// The words after `runwax diff` that name this change set.
std::string diff_operands(const changes::ChangeSet& set, const std::string& given_alias) {
  return set.run_id.substr(0, receipt::kShortRunIdSize) +
         (given_alias.empty() ? "" : " --grant " + set.claim.alias);
}

// The flags come first, all at once: git asks for none of them when it merges.
void fail_if_refused(const std::vector<changes::Demand>& unmet, const changes::Applied& applied,
                     const std::string& operands) {
  std::vector<std::string> causes;
  std::ranges::transform(unmet, std::back_inserter(causes), &changes::Demand::fault);
  if (!causes.empty()) {
    causes.back() += "; its work may be half done";
  }
  if (!applied.protected_paths.empty()) {
    causes.push_back("these protected paths can slip past a review, steer an agent or run code: " +
                     changes::list_paths(applied.protected_paths));
  }
  const bool needs_flags = !causes.empty();
  if (!applied.conflicts.empty()) {
    causes.push_back("conflict: these are not as the run found them: " +
                     changes::list_paths(applied.conflicts));
  }
  if (needs_flags) {
    sys::fail("{}; nothing was applied. Read the changes with `runwax diff {}`, then add {}",
              sys::join(causes, "; "), operands, sys::join(needed_flags(unmet, applied), " "));
  }
  if (!causes.empty()) {
    // Without --directory, git skips every file in a subdirectory of its repository.
    sys::fail(
        "{}; nothing was applied. Restore them, or commit them and merge in that directory with "
        "`runwax diff {} | git apply --3way --directory=\"$(git rev-parse --show-prefix)\"`",
        causes.front(), operands);
  }
}

// A trial in another directory does not count: the project still lacks the work. The tree has the
// changes, so a failure here is not one of `apply`, and `prune` only keeps more.
void note_if_in_project(const site::PrivateDirectory& data, const changes::ChangeSet& set,
                        int tree) {
  try {
    if (set.host_directory.empty() || set.host_directory == sys::path_of(tree)) {
      receipt::Records(data).note_applied(set.run_id, set.claim.alias);
    }
  } catch (const sys::Error& error) {
    sys::log_warning(fmt::format("record that the run was applied: {}", error.what()));
  }
}

std::string describe_applied(const changes::Applied& applied, bool dry_run,
                             const std::string& tree) {
  if (applied.changes.empty()) {
    return "the run changed nothing\n";
  }
  if (applied.already) {
    return fmt::format("{} already has every change\n", tree);
  }
  return fmt::format("{}{} {}\n", changes::describe_changes(applied.changes),
                     dry_run ? "would apply to" : "applied to", tree);
}

struct ApplyFlags {
  std::string run;
  std::string alias;
  std::optional<std::string> to;
  changes::ApplyOptions options;
  changes::Tolerance tolerance;
  bool json = false;
};

ApplyFlags parse_apply_flags(Arguments& arguments) {
  ApplyFlags flags;
  arguments.operand("RUN", flags.run, kRunOperandHelp);
  arguments.option("--grant ALIAS", flags.alias, "which change set, if the run has several");
  arguments.option("--to DIR", flags.to,
                   "the directory to change; else the one that the run copied");
  arguments.flag("--dry-run", flags.options.dry_run, "only check");
  arguments.flag("--allow-failure", flags.tolerance.failure,
                 "take the changes of a run that did not exit with 0");
  arguments.flag("--allow-limits", flags.tolerance.limits, "take those of a run that hit a limit");
  arguments.flag("--allow-omitted", flags.tolerance.omitted,
                 "take a patch that lacks changes which it could not carry");
  arguments.flag("--allow-protected", flags.options.allow_protected,
                 "also change CI workflows, .envrc, editor tasks and their like");
  arguments.flag("--json", flags.json, "print JSON");
  arguments.describe(
      "The run must have ended well, and each file that the patch touches must be as the run found "
      "it.");
  arguments.example("See that the changes of this project's newest run fit, then take them",
                    "runwax apply last --dry-run\n"
                    "runwax apply last");
  arguments.parse();
  return flags;
}

}  // namespace

int apply_verb(const Globals& globals, Arguments& arguments) {
  const ApplyFlags flags = parse_apply_flags(arguments);
  const site::Site site = open_settled_site(globals);
  const VerifiedRun run =
      open_run(site, flags.run, flags.to ? Elsewhere::kNewestOfAll : Elsewhere::kRefused);
  const changes::ChangeSet set = changes::open_change_set(site.data, run.receipts, flags.alias);
  print(flags.json ? "" : run.summary.headline() + "\n");
  if (!set.claim.secrets.empty()) {
    sys::fail(
        "the change set holds the value of secret {}; nothing was applied. Save it with `runwax "
        "diff {} --allow-secrets`, and take the value out",
        sys::join(set.claim.secrets, ", "), diff_operands(set, flags.alias));
  }
  const sys::Fd tree = open_tree_to_patch(site, set, flags.to);
  const std::string shown = sys::printable(flags.to.value_or(set.host_directory));
  const std::vector<changes::Demand> unmet = unmet_demands(run, set.claim, flags.tolerance);
  changes::ApplyOptions options = flags.options;
  options.protect = set.claim.protect;
  options.dry_run = options.dry_run || !unmet.empty();
  const changes::Applied applied =
      changes::apply_patch(site.data, set.patch.get(), tree.get(), options);
  if (!options.dry_run && !applied.refused()) {
    note_if_in_project(site.data, set, tree.get());
  }
  if (flags.json) {
    json::Value report = set.to_json(run.summary);
    report.set("ok", unmet.empty() && !applied.refused());
    report.set("directory", shown);
    report.set("dry_run", flags.options.dry_run);
    report.set("already_applied", applied.already);
    report.set("files", changes::changes_to_json(applied.changes));
    report.set("conflicts", json::array(applied.conflicts));
    report.set("protected", json::array(applied.protected_paths));
    report.set("needs", json::array(needed_flags(unmet, applied)));
    print(json::pretty(json::printable(report)));
  }
  fail_if_refused(unmet, applied, diff_operands(set, flags.alias));
  print(flags.json ? "" : describe_applied(applied, options.dry_run, shown));
  return 0;
}

}  // namespace runwax::cli
