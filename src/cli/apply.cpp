#include "runwax/changes/apply.hpp"

#include "runwax/changes/show.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/wording.hpp"
#include "taken_work.hpp"

namespace runwax::cli {
namespace {

// Each is taken from the working directory, as git does, or else as the patch has it.
std::vector<std::string> paths_in_patch(const TakenWork& work,
                                        std::span<const changes::FileChange> files,
                                        const std::vector<std::string>& given) {
  const std::string& prefix = work.set.claim.protect.prefix;
  std::string top = sys::path_of(work.tree.get());
  if (!prefix.empty() && top.ends_with("/" + prefix)) {
    top.resize(top.size() - prefix.size() - 1);
  }
  const auto is_changed = [&](const std::string& path) {
    return std::ranges::any_of(
        files, [&](const auto& file) { return sys::path_within("/" + file.path, "/" + path); });
  };
  std::vector<std::string> paths;
  for (const std::string& word : given) {
    const std::string absolute = sys::clean_path(sys::absolute_path(word));
    std::string path = sys::clean_path("/" + word).substr(1);
    if (sys::path_within(absolute, top)) {
      const std::string here(views::relative_to(top, absolute));
      path = is_changed(here) || path.empty() ? here : path;
    }
    if (word.empty() || !is_changed(path)) {
      sys::fail("the run did not change {}; nothing was applied. See `runwax diff {} --stat`",
                sys::quoted(word), work.operands());
    }
    paths.push_back(std::move(path));
  }
  return paths;
}

// `base` is the earlier run of the line whose work the tree has, with a blank, or empty.
void fail_if_refused(const TakenWork& work, const changes::Applied& applied, bool reverse,
                     const std::string& base) {
  const std::string conflict = applied.conflicts.empty()
                                   ? ""
                                   : "conflict: the run's changes collide with others in " +
                                         changes::list_paths(applied.conflicts);
  work.require_flags(applied.protected_paths, conflict);
  if (!conflict.empty()) {
    // Without --directory, git skips every file of a patch whose paths start in a subdirectory.
    sys::fail(
        "{0}; nothing was applied. Restore them, or name the other paths after `--`, or commit "
        "them and merge in that "
        "directory with `runwax diff {1} | git apply --3way{2}{3}`",
        conflict, base + work.operands(), reverse ? " --reverse" : "",
        work.set.claim.view.selected.git ? ""
                                         : R"sh( --directory="$(git rev-parse --show-prefix)")sh");
  }
}

std::string describe_applied(const TakenWork& work, const changes::Applied& applied,
                             const changes::ApplyOptions& options) {
  if (applied.changes.empty() && !applied.already) {
    const receipt::History& history = work.set.claim.history;
    return history.commits || history.git_error || work.set.claim.omitted > 0
               ? "the patch is empty\n"
               : "the run changed nothing\n";
  }
  if (applied.already) {
    return fmt::format("{} {}\n", work.shown_tree,
                       options.reverse ? "has none of the changes" : "already has every change");
  }
  const std::string_view done = options.reverse ? "took back from" : "applied to";
  const std::string_view tried = options.reverse ? "would take back from" : "would apply to";
  return fmt::format("{}{}{} {}\n", changes::describe_changes(applied.changes),
                     applied.merged.empty()
                         ? ""
                         : fmt::format(" merged: {}\n", changes::list_paths(applied.merged)),
                     options.dry_run ? tried : done, work.shown_tree);
}

// What a look at the patch does not show.
void tell_of_surprises(const changes::Applied& applied, const changes::Originals& originals) {
  const auto tell = [&](std::string_view list, std::string_view words) {
    std::vector<std::string> paths = originals.list(list);
    std::erase_if(paths, [&](const std::string& path) {
      return list != changes::kOnlyCommitted && list != changes::kOmittedInCommits &&
             !std::ranges::binary_search(applied.changes, path, {}, &changes::FileChange::path);
    });
    if (!paths.empty()) {
      print_note(fmt::format("{}: {}", words, changes::list_paths(paths)));
    }
  };
  tell(changes::kForced,
       "git ignores these, and the run added them all the same; use `git add -f`");
  tell(changes::kUncommitted,
       "the run deleted these, which no commit has as they were; `apply --reverse` brings them "
       "back");
  for (const std::string_view list : {changes::kOnlyCommitted, changes::kOmittedInCommits}) {
    tell(list, "only the run's commits have its changes to these, which `runwax branch` brings");
  }
}

void tell_of_line(const changes::RestOfLine& rest) {
  const auto tell = [](const std::set<std::string>& paths, std::string_view words) {
    if (!paths.empty()) {
      const std::vector<std::string> list(paths.begin(), paths.end());
      print_note(fmt::format("{}: {}", words, changes::list_paths(list)));
    }
  };
  tell(rest.rejected,
       "these lack changes of an earlier run that you took, which come again only if you name the "
       "files after `--`");
  tell(rest.not_undone,
       "these keep an earlier run's changes, though the line's patch no longer has them");
}

// Of a line, only what the tree lacks. Notes whether the project now has all the work.
changes::Applied apply_work(const site::Site& site, const TakenWork& work,
                            const std::optional<changes::Patch>& rest,
                            const std::vector<std::string>& paths, changes::ApplyOptions options) {
  const changes::Claim& claim = work.set.claim;
  const bool is_only_in_commits =
      claim.history.commits && (claim.history.commits->elsewhere + claim.omitted > 0 ||
                                !options.originals.list(changes::kOnlyCommitted).empty());
  const int patch = (rest ? rest->patch : work.set.patch).get();
  size_t sections = 0;
  if (!paths.empty()) {
    auto files = changes::summarize_stored(patch);
    sections = files.size();
    if (rest) {
      std::ranges::move(changes::summarize_stored(work.set.patch.get()), std::back_inserter(files));
    }
    options.paths = paths_in_patch(work, files, paths);
  }
  if (rest) {
    options.originals = changes::Originals(rest->originals.get());
  }
  changes::Applied applied = changes::apply_patch(site.data, patch, work.tree.get(), options);
  applied.already = applied.already || (rest && applied.changes.empty());
  if (!options.dry_run && !applied.refused()) {
    const bool is_all = paths.empty() || sections == applied.changes.size();
    const Taking whole = is_only_in_commits ? Taking::kPatched : Taking::kApplied;
    if (options.reverse) {
      work.note_taken(is_all ? Taking::kReversed : Taking::kReversedInPart);
    } else {
      work.note_taken(is_all ? whole : Taking::kAppliedInPart);
    }
  }
  return applied;
}

}  // namespace

int apply_verb(const Globals& globals, Arguments& arguments) {
  TakeFlags flags;
  changes::ApplyOptions options;
  std::vector<std::string> paths;
  arguments.operand("RUN", flags.run, kRunOperandHelp);
  arguments.optional_operands("PATH", paths, "only these files, and those in these directories");
  arguments.flag("--reverse", options.reverse, "take the changes back");
  flags.declare(arguments);
  arguments.describe(
      "The run must have ended well. Your own edits are merged with it, unless lines collide.");
  arguments.example("See that the changes of this project's newest run fit, then take them",
                    "runwax apply last --dry-run\n"
                    "runwax apply last");
  arguments.parse();

  const site::Site site = open_settled_site(globals);
  // To take back what a failed run left needs no excuse.
  flags.tolerance = options.reverse ? changes::Tolerance{true, true, true} : flags.tolerance;
  const TakenWork work(site, flags, "applied");
  options.dry_run = flags.dry_run || work.lacks_flags();
  options.allow_protected = flags.allow_protected;
  options.protect = work.set.claim.protect;
  options.originals = changes::Originals(work.set.originals.get());
  const changes::RestOfLine rest =
      options.reverse ? changes::RestOfLine()
                      : changes::find_rest_of_line(site.data, work.set, work.earlier_patches,
                                                   work.tree.get(), !paths.empty());
  const changes::Applied applied = apply_work(site, work, rest.patch, paths, options);
  if (!options.reverse) {
    if (!work.lacks_flags() && !applied.refused()) {
      tell_of_surprises(applied, options.originals);
      tell_of_line(rest);
    }
    tell_of_commits(site.data, work.set);
  }
  if (flags.json) {
    json::Value report = work.report(applied.protected_paths);
    report.set("ok", !work.lacks_flags() && !applied.refused());
    report.set("already_applied", applied.already);
    report.set("files", changes::changes_to_json(applied.changes));
    report.set("merged", json::array(applied.merged));
    report.set("conflicts", json::array(applied.conflicts));
    print_json(report);
  }
  const bool has_base = !rest.base.empty() && changes::has_change_sets(site.data, rest.base);
  fail_if_refused(work, applied, options.reverse,
                  has_base ? fmt::format("{:.12} ", rest.base) : "");
  print(flags.json ? "" : describe_applied(work, applied, options));
  return 0;
}

}  // namespace runwax::cli
