#include "runwax/git/branch.hpp"

#include "branch_evidence.hpp"
#include "branch_own_edits.hpp"
#include "runwax/changes/originals.hpp"
#include "runwax/changes/protected_commit.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/units.hpp"
#include "taken_work.hpp"

namespace runwax::cli {
namespace {

constexpr std::string_view kLacksLists =
    "the change set lacks its list of the files that the run put back or stopped tracking: it was "
    "changed, or the disk was full";

// Nothing if the stored ones are not those that the receipt names.
std::optional<changes::BranchLists> read_lists(const changes::ChangeSet& set) {
  if (!set.claim.lists) {
    return changes::BranchLists();
  }
  const changes::Originals originals(set.originals.get());
  changes::BranchLists lists{originals.list(changes::kUndone), originals.list(changes::kLetGo)};
  return lists.digest() == set.claim.lists ? std::optional(std::move(lists)) : std::nullopt;
}

git::Words find_protected(const changes::Claim& claim, const git::Git& git,
                          const std::vector<git::ChangedPath>& changed) {
  std::set<std::string> paths = changes::protected_in_commit(git, changed, claim.protect);
  const policy::Patterns hidden(claim.view.hide);
  for (const git::ChangedPath& one : changed) {
    if (hidden.cover(views::relative_to(claim.protect.prefix, one.path), /*is_directory=*/false)) {
      paths.insert(one.path);
    }
  }
  return {paths.begin(), paths.end()};
}

git::Location find_repository(const TakenWork& work) {
  const changes::Claim& claim = work.set.claim;
  if (!claim.view.selected.git) {
    sys::fail(
        "grant {} was in no git repository, or an earlier release made the run; use `runwax apply "
        "{}`",
        claim.alias, work.operands());
  }
  if (claim.history.commits && !claim.history.commits->secrets.empty()) {
    sys::fail(
        "a commit holds the value of secret {}; nothing was made. `runwax apply {}` brings the "
        "files without the commits",
        sys::join(claim.history.commits->secrets, ", "), work.operands());
  }
  auto found = git::locate(work.tree.get(), views::kAnywhere, work.shown_tree);
  if (!found || found->prefix != claim.protect.prefix) {
    sys::fail("{} is not {} of a git repository", work.shown_tree,
              claim.protect.prefix.empty() ? "the top" : sys::printable(claim.protect.prefix));
  }
  return std::move(*found);
}

git::BranchOrder make_order(const site::Site& site, const TakenWork& work, const std::string& name,
                            int spool, OwnEdits& own_edits) {
  const changes::Claim& claim = work.set.claim;
  const std::string run = work.set.run_id.substr(0, receipt::kShortRunIdSize);
  const changes::Originals originals(work.set.originals.get());
  const auto lists = read_lists(work.set).value_or(changes::BranchLists());
  git::BranchOrder order{
      .name = name.empty() ? "runwax/" + run : name,
      .prefix = claim.protect.prefix,
      .base = claim.view.selected.git->commit.value_or(""),
      .root = claim.history.commits ? json::or_default(claim.history.commits->root) : "",
      .contents = spool,
      .undone = lists.undone,
      .message = fmt::format("Add what run {} left uncommitted\n", run),
      .time = std::chrono::system_clock::to_time_t(sys::parse_time(work.run.receipts.back().time))};
  order.head = claim.history.head.value_or(order.base);
  for (const auto& [path, file] : changes::read_versions(work.set.patch.get(), originals, spool)) {
    order.files.push_back({path, static_cast<uint32_t>(file.mode), file.offset, file.size});
  }
  own_edits.watch(site.data, work.set, order);
  const std::set<std::string> let_go(lists.let_go.begin(), lists.let_go.end());
  std::erase_if(order.files,
                [&](const git::FinalFile& file) { return let_go.contains(file.path); });
  for (const std::string& path : let_go) {
    order.files.push_back({.path = path});
  }
  return order;
}

git::Branched make_branches(const site::Site& site, const TakenWork& work, const TakeFlags& flags,
                            const git::Location& repository, const std::string& name,
                            std::vector<git::RunOfLine> runs, OwnEdits& own_edits) {
  const changes::Claim& claim = work.set.claim;
  if (claim.files == 0 && !claim.history.commits) {
    return {};
  }
  const sys::Fd spool = sys::make_nameless_file(site.data.fd());
  const sys::Fd bundle = changes::open_bundle(site.data, work.set);
  git::BranchOrder order = make_order(site, work, name, spool.get(), own_edits);
  order.bundle = bundle.get();
  order.runs = std::move(runs);
  order.needs_filters = claim.view.selected.git->filtered.has_value();
  order.dry_run = flags.dry_run;
  order.find_protected = std::bind_front(find_protected, std::cref(claim));
  // The receipt could not know the hooks that this user's own git config names.
  if (!flags.allow_protected) {
    order.is_refused = [&, used = policy::Patterns(changes::patterns_used_by_git(work.tree.get()))](
                           const std::string& path) {
      return used.cover(views::relative_to(order.prefix, path), /*is_directory=*/false);
    };
  }
  return git::make_branches(repository, order, {site.config.path(), site.data.path()});
}

void print_branched(const TakenWork& work, const TakeFlags& flags, const git::Branched& branched,
                    const BranchEvidence& evidence, const OwnEdits& own_edits) {
  json::Value refs = json::array();
  std::string text;
  for (const git::Ref& ref : branched.refs) {
    refs.push(json::object({{"ref", ref.name}, {"commit", ref.id}}));
    text += fmt::format("{} {} {} at {:.12}\n", flags.dry_run ? "would make" : "made",
                        ref.name.starts_with("refs/tags/") ? "tag" : "branch",
                        sys::printable(git::short_name(ref)), ref.id);
  }
  json::Value report = work.report(branched.refused);
  evidence.add_to(report);
  own_edits.add_to(report, branched);
  if (!own_edits.fault(branched).empty()) {
    git::Words needs = work.needed_flags(branched.refused);
    needs.emplace_back("--allow-uncommitted");
    report.set("needs", json::array(needs));
    report.set("ok", false);
  }
  report.set("refs", std::move(refs));
  report.set("in_submodules", json::array(branched.in_submodules));
  if (flags.json) {
    print_json(report);
  } else {
    print(text + evidence.describe(branched));
  }
}

void require_flags(const TakenWork& work, const git::Branched& branched,
                   const OwnEdits& own_edits) {
  const std::string fault = own_edits.fault(branched);
  work.require_flags(branched.refused,
                     fault.empty() ? "" : fault + " (that needs --allow-uncommitted)");
  if (!fault.empty()) {
    sys::fail(
        "{}; nothing was made. `runwax apply {}` brings only the run's changes. To take the "
        "commits as they are, add --allow-uncommitted",
        fault, work.operands());
  }
}

void tell_what_branch_lacks(const TakenWork& work, const TakeFlags& flags,
                            const git::Branched& branched) {
  if (const auto& error = work.set.claim.history.git_error) {
    print_note(*error);
  }
  print(flags.json || !branched.refs.empty() ? "" : "the run left nothing to commit\n");
  if (const auto& omissions = work.set.claim.omissions; !omissions.empty()) {
    print_note("the branch may lack these, or name a submodule's commit that is lost: " +
               changes::list_paths(omissions));
  }
  if (!branched.in_submodules.empty()) {
    print_note(fmt::format(
        "the branch lacks the changes in submodules, which `runwax apply {}` brings: {}",
        work.operands(), changes::list_paths(branched.in_submodules)));
  }
}

}  // namespace

int branch_verb(const Globals& globals, Arguments& arguments) {
  TakeFlags flags;
  std::string name;
  BranchEvidence evidence;
  OwnEdits own_edits;
  arguments.operand("RUN", flags.run, kRunOperandHelp);
  arguments.optional_operand("NAME", name, "of the branch; else runwax/ and the run's short id");
  flags.declare(arguments);
  own_edits.declare(arguments);
  evidence.declare(arguments);
  arguments.describe(
      "The run's other branches and its stashes arrive as NAME-*, and its receipts under "
      "refs/runwax/. Your files and your index stay as they are.");
  arguments.example("Review this project's newest run as commits",
                    "runwax branch last fix-sum\ngit log --oneline fix-sum");
  arguments.parse();
  evidence.parse_flags();

  const site::Site site = open_settled_site(globals);
  const TakenWork work(site, flags, "made");
  const git::Location repository = find_repository(work);
  const bool has_lists = read_lists(work.set).has_value();
  if (!has_lists && !flags.tolerance.omitted) {
    sys::fail(
        "{}; nothing was made. With --allow-omitted, the branch keeps those files as the run "
        "had committed them, and has no evidence",
        kLacksLists);
  }
  git::Words protected_paths = work.protected_in_work();
  git::Branched branched{.refused = flags.allow_protected ? git::Words() : protected_paths};
  if (branched.refused.empty() && !work.lacks_flags()) {
    branched = make_branches(site, work, flags, repository, name,
                             evidence.prepare(site, work, has_lists ? "" : kLacksLists), own_edits);
  }
  if (!branched.refs.empty() && flags.dry_run) {
    evidence.foresee(branched);
  } else if (!branched.refs.empty()) {
    std::ranges::copy(branched.protected_, std::back_inserter(protected_paths));
    evidence.store(repository, branched, protected_paths);
  }
  print_branched(work, flags, branched, evidence, own_edits);
  require_flags(work, branched, own_edits);
  own_edits.tell(branched);
  tell_what_branch_lacks(work, flags, branched);
  // Before the run counts as branched, so that `prune` keeps what another try needs.
  evidence.require_stored();
  if (branched.in_submodules.empty() && !flags.dry_run) {
    work.note_taken(Taking::kBranched);
  }
  return 0;
}

}  // namespace runwax::cli
