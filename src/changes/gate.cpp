#include "runwax/changes/gate.hpp"

#include <algorithm>
#include <set>

#include "runwax/changes/protected.hpp"
#include "runwax/changes/show.hpp"
#include "runwax/changes/store.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::changes {
namespace {

constexpr std::string_view kPatchRemedy = "it must be `runwax diff`'s output, byte for byte";

sys::Fd open_given(const std::string& path) {
  return path == "-" ? sys::duplicate(STDIN_FILENO) : sys::open_file(AT_FDCWD, path, O_RDONLY);
}

// Judges one run of a line. Only the last one's patches are given, since they hold all the work.
class Judge {
 public:
  Judge(const GateRequest& request, const ExportedLine& line, size_t place,
        const BranchedWork* branched, std::vector<Finding>& findings)
      : request_(request),
        branched_(branched),
        line_(line),
        place_(place),
        run_(line.runs.at(place)),
        start_(run_.said.surroundings),
        exit_(run_.said.exit.value()),
        findings_(findings) {}

  void judge_all() {
    if (!run_.vouched_for.empty()) {
      findings_.push_back({"token", true, run_.vouched_for});
    }
    for (Demand& one : demand_good_end(exit_.outcome, request_.tolerance)) {
      if (one.check == "limits" && run_.amendments.wall_limit()) {
        one.otherwise += ", once the wall limit was extended";
      }
      demand(one);
    }
    judge_controls();
    demand({"exec", run_.execs == 0 ? "" : fmt::format("the run was entered {} times", run_.execs),
            "nobody entered the run", "--allow-exec", request_.allow_exec});
    judge_reach();
    judge_transcript();
    if (exit_.image_changed.has_value()) {
      findings_.push_back(
          {"image", false,
           "the image's files were changed after they were measured; run it again, and "
           "copy nothing into the container"});
    }
    std::vector<Expectation> expected =
        expected_of(request_.expectations, run_.said, place_, line_.runs.size());
    std::ranges::copy(request_.of_every_run, std::back_inserter(expected));
    for (const Expectation& expectation : expected) {
      attempt(expectation.key, [&] {
        findings_.push_back({expectation.key, true,
                             expectation.require_of(run_.said, request_.private_directories)});
      });
    }
    judge_grants();
    attempt("patch", [&] { judge_change_sets(); });
  }

 private:
  void attempt(const std::string& check, const std::function<void()>& judge) {
    try {
      judge();
    } catch (const sys::Error& error) {
      findings_.push_back({check, false, error.what()});
    }
  }

  void demand(const Demand& one, const std::string& remedy = "") {
    if (!one.fault.empty()) {
      findings_.push_back(report_fault(one, remedy));
    } else if (!one.otherwise.empty()) {
      findings_.push_back({one.check, true, one.otherwise, /*is_routine=*/true});
    }
  }

  void judge_reach() {
    if (!run_.amendments.empty()) {
      demand({"amended", "the run went beyond its plan: " + run_.amendments.describe(), "",
              "--allow-amended", request_.allow_amended});
    }
    // The plan's digest covers these, so they are named and not judged.
    for (const plan::PublishedPort& port :
         json::or_default(run_.said.keys.plan.permissions.publish)) {
      findings_.push_back({"publish", true, "data could leave by " + port.describe()});
    }
    if (start_.ca_file) {
      findings_.push_back({"ca_file", true,
                           "the broker checked servers against the policy's file " +
                               start_.ca_file->text() + ", and not against the host's roots"});
    }
    if (!exit_.egress.complete) {
      demand({"egress", "the relay or the broker died, so what the run reached is not known", "",
              "--allow-unknown-egress", request_.allow_unknown_egress});
    }
  }

  void judge_transcript() {
    if (exit_.transcript && exit_.transcript->omitted > 0) {
      demand({"transcript",
              fmt::format("it lacks all or part of {}",
                          sys::counted(exit_.transcript->omitted, "request")),
              "", "--allow-omitted", request_.tolerance.omitted});
    }
  }

  void judge_controls() {
    const auto& controls = run_.said.process.controls;
    std::vector<std::string> missing;
    for (const auto& [name, control] : controls) {
      if (!control.achieved) {
        missing.push_back(name);
      }
    }
    if (controls.empty()) {
      missing.emplace_back("all");
    }
    Demand all{"controls", missing.empty() ? "" : "not achieved: " + sys::join(missing, ", "),
               "all were achieved", "--allow-missing-controls", request_.allow_missing_controls};
    if (missing == std::vector<std::string>{"landlock"} &&
        sys::contains(start_.given_up, "landlock")) {
      all.fault = "landlock was given up for nested-sandbox";
      if (!all.allowed) {
        all.flag = "--allow-nested-sandbox";
        all.allowed = request_.allow_nested_sandbox;
      }
    }
    demand(all);
  }

  [[nodiscard]] std::vector<std::string> retained_aliases() const {
    std::vector<std::string> aliases;
    for (const receipt::View& grant : start_.grants) {
      if (grant.access == policy::Access::kRetain) {
        aliases.push_back(grant.alias);
      }
    }
    return aliases;
  }

  void judge_input(const std::string& alias) {
    const std::string key = std::string(kInputPrefix) + alias;
    const std::string commit_key = std::string(kCommitPrefix) + alias;
    if (std::ranges::any_of(request_.expectations, [&](const Expectation& one) {
          return one.key == key || one.key == commit_key;
        })) {
      return;
    }
    Demand checked{key, "the files that the run began with were not checked", "",
                   "--allow-any-input", request_.allow_any_input};
    if (branched_ == nullptr || branched_->alias != alias) {
      return demand(checked, fmt::format("add --expect {}={} or {}=ID", key,
                                         branched_ == nullptr ? "CHECKOUT" : "DIGEST", commit_key));
    }
    try {
      const std::string clean = Expectation{commit_key, branched_->base}.require_of(run_.said, {});
      findings_.push_back({key, true, "commit " + clean, clean == branched_->base});
    } catch (const sys::Error&) {
      checked.fault =
          "the run began with files that no commit has, and its commits may hold edits of those";
      demand(checked);
    }
  }

  void judge_grants() {
    for (const std::string& alias : place_ == 0 ? retained_aliases() : receipt::Names()) {
      judge_input(alias);
    }
    std::vector<std::string> live;
    for (const receipt::View& grant : start_.grants) {
      if (!grant.digest) {
        live.push_back(fmt::format("{} ({})", grant.alias, policy::access_name(grant.access)));
      } else if (grant.selected.borrowed) {
        live.push_back(
            fmt::format("{} (borrowed: {})", grant.alias, list_paths(*grant.selected.borrowed)));
      }
      if (grant.continued && grant.continued->ignored_changed) {
        live.push_back(grant.alias + " (ignored files that have changed since the line began)");
      }
    }
    demand({"unmeasured",
            live.empty() ? "" : "the run had the host's own files: " + sys::join(live, ", "), "",
            "--allow-unmeasured", request_.allow_unmeasured});
    demand({"unmeasured",
            start_.caches ? "the run had caches of other runs: " + list_paths(*start_.caches) : "",
            "", "--allow-unmeasured", request_.allow_unmeasured});
  }

  void judge_change_sets() {
    claims_ = claims_of(run_.said);
    if (place_ + 1 < line_.runs.size()) {
      judge_patches_by_next_run();
    } else if (branched_ != nullptr) {
      demand_no_protected(branched_->protected_paths);
    } else {
      judge_patches();
    }
    for (const Claim& claim : claims_) {
      if (!claim.secrets.empty()) {
        findings_.push_back({"secrets", false,
                             fmt::format("the patch of {} holds the value of {}", claim.alias,
                                         sys::join(claim.secrets, ", "))});
      }
      demand(demand_every_change(claim, request_.tolerance));
      demand({"incomplete",
              claim.incomplete
                  ? fmt::format("the patch of {} was saved before the run's end", claim.alias)
                  : "",
              "", "--allow-omitted", request_.tolerance.omitted});
      judge_commits(claim);
    }
  }

  void judge_patches() {
    const size_t earlier = findings_.size();
    // Those that name their grant come first, since another may fit several change sets.
    std::vector<std::string> patches = request_.patches;
    std::ranges::stable_partition(patches,
                                  [](const std::string& one) { return !alias_in(one).empty(); });
    for (const std::string& given : patches) {
      attempt("patch", [&] { judge_patch(given); });
    }
    // A patch that failed is most likely the missing one, and has been reported.
    if (std::none_of(findings_.begin() + static_cast<ptrdiff_t>(earlier), findings_.end(),
                     [](const Finding& one) { return one.check == "patch" && !one.holds; })) {
      demand_each_patch();
    }
  }

  // A later run may have undone the change, and have been steered by it first.
  void judge_patches_by_next_run() {
    for (const receipt::View& view : line_.runs.at(place_ + 1).said.surroundings.grants) {
      demand_no_protected(json::or_default(view.continued).protected_);
    }
  }

  void demand_no_protected(const std::vector<std::string>& paths, std::string otherwise = "") {
    demand({"protected", paths.empty() ? "" : "the patch touches " + list_paths(paths),
            std::move(otherwise), "--allow-protected", request_.allow_protected});
  }

  void judge_commits(const Claim& claim) {
    if (claim.history.git_error) {
      findings_.push_back(
          {"commits", true, fmt::format("{}: {}", claim.alias, *claim.history.git_error)});
    }
    if (!claim.history.commits) {
      return;
    }
    const receipt::Commits& commits = *claim.history.commits;
    if (!commits.secrets.empty()) {
      findings_.push_back({"secrets", false,
                           fmt::format("a commit of {} holds the value of {}", claim.alias,
                                       sys::join(commits.secrets, ", "))});
      return;
    }
    demand({"commits",
            commits.protected_.empty() ? "" : "a commit touches " + list_paths(commits.protected_),
            fmt::format("commits:{}, {}, of which none touches a protected path", claim.alias,
                        sys::counted(commits.count, "commit")),
            "--allow-protected", request_.allow_protected});
  }

  void demand_each_patch() {
    for (const std::string& alias : retained_aliases()) {
      if (std::ranges::find(claims_, alias, &Claim::alias) == claims_.end()) {
        demand({"patch", fmt::format("the run's changes to {} could not be stored", alias), "",
                "--no-patch", request_.no_patch});
      }
    }
    for (const Claim& claim : claims_) {
      if (!checked_.contains(claim.alias)) {
        const auto fault = fmt::format("the run's changes to {} were not checked", claim.alias);
        demand({"patch", claim.digest == digest::of_bytes("") ? "" : fault,
                fmt::format("changes:{} is empty", claim.alias), "--no-patch", request_.no_patch},
               fmt::format("add --patch {}=FILE", claim.alias));
      }
    }
  }

  // Empty if all of `given` is a file's name, which may hold an equals sign too.
  static std::string alias_in(const std::string& given) {
    const std::string alias = given.substr(0, given.find('='));
    return alias != given && policy::is_name(alias) && !sys::try_stat(AT_FDCWD, given) ? alias : "";
  }

  // The signed counts bound what a patch from anywhere can cost. A file that changes its type has
  // two sections.
  [[nodiscard]] size_t most_sections() const {
    return 2 * std::ranges::max(claims_, {}, &Claim::files).files;
  }

  // One reading gives both the digest and the paths, so they are of the same bytes.
  void judge_patch(const std::string& given) {
    const std::string alias = alias_in(given);
    const std::string path = given.substr(alias.empty() ? 0 : alias.size() + 1);
    std::vector<Claim> claims = claims_;
    std::erase_if(claims,
                  [&](const Claim& claim) { return !alias.empty() && claim.alias != alias; });
    if (claims.empty()) {
      sys::fail("{} cannot be checked: the run has no change set{}", path,
                alias.empty() ? "" : " of " + sys::quoted(alias));
    }
    const sys::Fd file = open_given(path);
    PatchReader reader(file.get());
    std::vector<FileChange> changes;
    try {
      changes = reader.summarize(most_sections());
    } catch (const sys::Error& error) {
      sys::fail("{}: {}; {}", path, error.what(), kPatchRemedy);
    }
    const digest::Digest digest = reader.digest();
    std::erase_if(claims, [&](const Claim& claim) { return claim.digest != digest; });
    if (claims.empty()) {
      sys::fail(
          "{} has the digest {}, and the run names another: it is another run's or grant's, or an "
          "editor changed its blank lines, spaces or line ends; {}",
          path, digest.text(), kPatchRemedy);
    }
    // Two grants may have the same changes, and each needs a patch of its own.
    const auto unchecked = std::ranges::find_if(
        claims, [&](const Claim& claim) { return !checked_.contains(claim.alias); });
    judge_changes(unchecked == claims.end() ? claims.front() : *unchecked, changes);
  }

  void judge_changes(const Claim& claim, const std::vector<FileChange>& changes) {
    checked_.insert(claim.alias);
    findings_.push_back(
        {"patch", true, fmt::format("changes:{}, {}", claim.alias, count_files(changes))});
    demand_no_protected(protected_paths(changes, claim.protect), "no protected path is touched");
  }

  const GateRequest& request_;
  const BranchedWork* branched_;  // if there are no patches
  const ExportedLine& line_;
  size_t place_;
  const ExportedRun& run_;
  const receipt::Surroundings& start_;
  const receipt::Exit& exit_;
  std::vector<Finding>& findings_;
  std::vector<Claim> claims_;
  std::set<std::string> checked_;  // the aliases whose patch was given
};

void judge_each_run(const GateRequest& request, const ExportedLine& line,
                    const BranchedWork* branched, std::vector<Finding>& all) {
  const size_t count = line.runs.size();
  for (size_t place = 0; place < count; ++place) {
    std::vector<Finding> findings;
    Judge(request, line, place, branched, findings).judge_all();
    for (Finding& finding : findings) {
      finding.detail.insert(0, count == 1 ? "" : fmt::format("run {:.12}: ", line.runs[place].id));
      all.push_back(std::move(finding));
    }
  }
}

}  // namespace

std::vector<Allowance> GateRequest::allowances() {
  return {
      {"failure", &tolerance.failure, "pass a run that did not exit with 0"},
      {"limits", &tolerance.limits, "pass a run that hit a limit"},
      {"missing-controls", &allow_missing_controls, "pass a run that lacked an optional control"},
      {"nested-sandbox", &allow_nested_sandbox,
       "pass a run that gave up Landlock for nested-sandbox"},
      {"exec", &allow_exec, "pass a run that was entered with exec"},
      {"amended", &allow_amended, "pass a run that `allow` or `extend` widened"},
      {"protected", &allow_protected, "pass a patch that touches a protected path"},
      {"omitted", &tolerance.omitted, "pass a patch or a transcript that lacks something"},
      {"unknown-egress", &allow_unknown_egress,
       "pass a run whose relay or broker died, with its record of what was reached"},
      {"any-input", &allow_any_input, "pass a retained grant that no --expect input:ALIAS checks"},
      {"unmeasured", &allow_unmeasured,
       "pass a run that had a `read` or `direct` grant, a borrowed directory or a cache"}};
}

Finding report_fault(const Demand& demand, const std::string& remedy) {
  return {demand.check, demand.allowed,
          fmt::format("{}{} ({} {})", demand.fault,
                      demand.allowed || remedy.empty() ? "" : ": " + remedy, demand.flag,
                      demand.allowed ? "allows it" : "would allow it"),
          /*is_routine=*/false, /*is_allowed=*/demand.allowed};
}

bool GateVerdict::passed() const {
  return !run.empty() && std::all_of(findings.begin(), findings.end(),
                                     [](const Finding& finding) { return finding.holds; });
}

GateVerdict judge_run(const GateRequest& request) {
  ExportedLine line;
  try {
    line = request.issuer.url.empty() ? read_exported_line(request.export_path, request.trusted)
                                      : read_exported_line(request.export_path, request.issuer);
  } catch (const Unvouched& error) {
    return {.findings = {{"token", false, error.what()}}};
  } catch (const sys::Error& error) {
    return {.findings = {{"receipts", false, error.what()}}};
  }
  const size_t count = line.runs.size();
  const std::string whole =
      fmt::format("signed{}, and whole from start to exit{}",
                  request.trusted.folder.empty() ? "" : " by " + line.key_file,
                  count == 1 ? "" : fmt::format(", in a line of {} runs", count));
  GateVerdict verdict{line.runs.back().id, {{"receipts", true, whole}}, line.key_file};
  judge_each_run(request, line, nullptr, verdict.findings);
  verdict.runs = std::move(line.runs);
  return verdict;
}

std::vector<Finding> judge_branched(const GateRequest& request, const ExportedLine& line,
                                    const BranchedWork& work) {
  std::vector<Finding> findings;
  judge_each_run(request, line, &work, findings);
  return findings;
}

}  // namespace runwax::changes
