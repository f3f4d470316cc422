#include "runwax/changes/gate.hpp"

#include <algorithm>
#include <set>

#include "runwax/changes/protected.hpp"
#include "runwax/changes/show.hpp"
#include "runwax/changes/store.hpp"
#include "runwax/policy/reading.hpp"
#include "runwax/receipt/amendments.hpp"
#include "runwax/receipt/verify.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::changes {
namespace {

constexpr std::string_view kPatchRemedy = "it must be `runwax diff`'s output, byte for byte";

sys::Fd open_given(const std::string& path) {
  return path == "-" ? sys::duplicate(STDIN_FILENO) : sys::open_file(AT_FDCWD, path, O_RDONLY);
}

struct ExportedRun {
  std::vector<receipt::Receipt> ends;  // the start and the exit
  receipt::StartedRun said;
  uint64_t execs = 0;
  receipt::Amendments amendments;
  std::string key_file;
};

ExportedRun read_exported_run(const GateRequest& request) {
  receipt::Verifier verifier(request.trusted, receipt::Shape::kRun);
  ExportedRun run;
  receipt::for_each_exported(request.export_path, [&](receipt::Receipt one) {
    verifier.add(one);
    run.amendments.add(one);
    run.execs += one.event == receipt::Event::kExec ? 1 : 0;
    if (run.ends.size() == 2) {
      run.ends.pop_back();
    }
    run.ends.push_back(std::move(one));
  });
  run.key_file = verifier.finish().signer->file;
  const receipt::Receipt& last = run.ends.back();
  if (run.ends.front().event != receipt::Event::kStart || last.event != receipt::Event::kExit) {
    sys::fail("run {} is not whole: its last receipt is `{}`, not `exit`", last.run,
              receipt::event_name(last.event));
  }
  run.said = receipt::StartedRun::read(run.ends.front(), last);
  return run;
}

class Judge {
 public:
  Judge(const GateRequest& request, const ExportedRun& run, std::vector<Finding>& findings)
      : request_(request),
        run_(run),
        start_(run.said.surroundings),
        exit_(*run.said.exit),
        findings_(findings) {}

  void judge_all() {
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
    if (exit_.image_changed.has_value()) {
      findings_.push_back(
          {"image", false,
           "the image's files were changed after they were measured; run it again, and "
           "copy nothing into the container"});
    }
    for (const Expectation& expectation : request_.expectations) {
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

  void demand(const Demand& one) {
    if (!one.fault.empty()) {
      findings_.push_back({one.check, one.holds(),
                           fmt::format("{} ({} {})", one.fault, one.flag,
                                       one.allowed ? "allows it" : "would allow it")});
    } else if (!one.otherwise.empty()) {
      findings_.push_back({one.check, true, one.otherwise});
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
    if (!exit_.egress.complete) {
      demand({"egress", "the relay died, so what the run reached is not known", "",
              "--allow-unknown-egress", request_.allow_unknown_egress});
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

  void judge_grants() {
    for (const std::string& alias : retained_aliases()) {
      const std::string key = std::string(kInputPrefix) + alias;
      if (std::ranges::none_of(request_.expectations, [&](const Expectation& one) {
            return one.key == key || one.key == std::string(kCommitPrefix) + alias;
          })) {
        demand({key,
                fmt::format("the files that the run began with were not checked: add --expect "
                            "{}=CHECKOUT or {}{}=ID",
                            key, kCommitPrefix, alias),
                "", "--allow-any-input", request_.allow_any_input});
      }
    }
    std::vector<std::string> live;
    for (const receipt::View& grant : start_.grants) {
      if (!grant.digest) {
        live.push_back(fmt::format("{} ({})", grant.alias, policy::access_name(grant.access)));
      } else if (grant.selected.borrowed) {
        live.push_back(
            fmt::format("{} (borrowed: {})", grant.alias, list_paths(*grant.selected.borrowed)));
      }
    }
    demand({"unmeasured",
            live.empty() ? "" : "the run had the host's own files: " + sys::join(live, ", "), "",
            "--allow-unmeasured", request_.allow_unmeasured});
  }

  void judge_change_sets() {
    claims_ = claims_of(run_.said);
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
        const std::string fault = fmt::format(
            "the run's changes to {0} were not checked: add --patch {0}=FILE", claim.alias);
        demand({"patch", claim.digest == digest::of_bytes("") ? "" : fault,
                fmt::format("changes:{} is empty", claim.alias), "--no-patch", request_.no_patch});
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
    const std::vector<std::string> paths = protected_paths(changes, claim.protect);
    demand({"protected", paths.empty() ? "" : "the patch touches " + list_paths(paths),
            "no protected path is touched", "--allow-protected", request_.allow_protected});
  }

  const GateRequest& request_;
  const ExportedRun& run_;
  const receipt::Surroundings& start_;
  const receipt::Exit& exit_;
  std::vector<Finding>& findings_;
  std::vector<Claim> claims_;
  std::set<std::string> checked_;  // the aliases whose patch was given
};

}  // namespace

bool GateVerdict::passed() const {
  return !run.empty() && std::all_of(findings.begin(), findings.end(),
                                     [](const Finding& finding) { return finding.holds; });
}

GateVerdict judge_run(const GateRequest& request) {
  ExportedRun run;
  try {
    run = read_exported_run(request);
  } catch (const sys::Error& error) {
    return {.findings = {{"receipts", false, error.what()}}};
  }
  const std::string signer = request.trusted.folder.empty() ? "" : " by " + run.key_file;
  GateVerdict verdict{run.ends.back().run,
                      {{"receipts", true, "signed" + signer + ", and whole from start to exit"}},
                      run.key_file};
  Judge(request, run, verdict.findings).judge_all();
  return verdict;
}

}  // namespace runwax::changes
