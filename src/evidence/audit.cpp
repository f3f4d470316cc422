#include "runwax/evidence/audit.hpp"

#include "expectations_file.hpp"
#include "matcher.hpp"
#include "runwax/cell/helper.hpp"
#include "runwax/git/clone.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::evidence {

// The cell's replies are the range, each commit, and one with neither.
struct AuditReply {
  json::IfSet<AuditedRange> range;
  json::IfSet<CommitVerdict> verdict;
};

namespace {

using changes::Finding;

constexpr std::chrono::hours kTimeForCommit{1};
constexpr size_t kCommitsInBatch = 16;
constexpr size_t kMaxVerdictBytes = size_t{8} << 20;

Finding liftable(std::string check, const std::string& fault, std::string_view name, bool allowed) {
  return changes::report_fault(
      {std::move(check), fault, "", fmt::format("--allow-{}", name), allowed});
}

std::string describe_match(const Match& match, const Names& runs) {
  Names shown;
  std::ranges::transform(runs, std::back_inserter(shown),
                         [](const std::string& run) { return fmt::format("{:.12}", run); });
  const std::string makers =
      fmt::format("run{} {}", runs.size() > 1 ? "s" : "", sys::join(shown, ", "));
  if (match.steps.size() > 1) {
    return fmt::format("the same change as {} commits of {}", match.steps.size(), makers);
  }
  const Step& step = match.steps[0];
  const auto& all = step.by->said.commits;
  return fmt::format("{}commit {} of {} of {}", match.is_identical ? "" : "the same change as ",
                     step.commit - all.data() + 1, all.size(), makers);
}

bool has_good_receipts(const std::vector<Finding>& findings) {
  return std::ranges::none_of(
      findings, [](const Finding& one) { return one.check == "receipts" && !one.holds; });
}

uint64_t count_filtered(const Match& match) {
  uint64_t count = 0;
  for (const Step& step : match.all()) {
    count += step.commit->filtered.value_or(0);
  }
  return count;
}

TrustedLine locate_line(const Vouched& vouched) {
  TrustedLine line{.runs = vouched.said.line, .exit_receipt = vouched.said.exit_receipt};
  line.runs.push_back(vouched.said.run);
  if (vouched.line) {
    std::ranges::transform(vouched.line->runs, std::back_inserter(line.vouched_for),
                           &changes::ExportedRun::vouched_for);
  }
  for (const auto& [name, entry] : vouched.files) {
    if (name == kReceiptsFile || sys::contains(line.runs, name.substr(0, name.find('.')))) {
      line.files.push_back(name);
    }
  }
  return line;
}

bool ends_with_same_files(git::Objects& objects, const Stretch& range, const Names& paths) {
  try {
    return std::ranges::all_of(paths, [&](const std::string& path) {
      return objects.entry_at(range.since, path) == objects.entry_at(range.tip, path);
    });
  } catch (const sys::Error&) {
    return false;  // the commit that is at fault will fail with the reason
  }
}

class Auditor {
 public:
  // `may_change_file` is the caller's own --allow-protected, since the file must not lift that.
  Auditor(const git::Git& git, git::Objects& objects, const AuditRequest& request,
          const Stretch& range, bool may_change_file)
      : objects_(objects),
        request_(request),
        may_change_file_(may_change_file),
        keeps_rules_(ends_with_same_files(objects, range, request.files_of_rules)),
        evidence_(git, objects, request.demands),
        edits_(objects),
        comparer_(objects, edits_),
        matcher_(objects, evidence_, comparer_, edits_, range,
                 [this](const Match& match, bool is_grounded) {
                   return (is_grounded || request_.allow_other_base) && meets_demands(match);
                 }) {}

  // Waiting for git, one object at a time, would take a third of the time.
  void ask_ahead(const Names& commits) {
    for (const std::string& id : commits) {
      objects_.ask_ahead(id);
    }
    Names runs;
    for (const std::string& id : commits) {
      const auto commit = objects_.commit(id);
      if (!commit->runs.empty() && !sys::contains(runs, commit->runs[0])) {
        runs.push_back(commit->runs[0]);
      }
    }
    evidence_.ask_ahead(runs);
  }

  CommitVerdict judge(const git::Commit& commit) {
    CommitVerdict verdict{commit.id, commit.subject};
    try {
      const Match match = matcher_.find(commit);
      if (!match.steps.empty()) {
        judge_match(commit, match, verdict);
      } else if (commit.parents.size() > 1) {
        judge_merge(commit, verdict);
      } else {
        reject(commit, match.fault, verdict, advise_on(commit));
      }
      if (commit.parents.size() > 1) {
        matcher_.require_no_return_in(commit);
      }
      for (const std::string& path : request_.files_of_rules) {
        if (verdict.origin != Origin::kMerge && changes_file(commit, match, path)) {
          verdict.checks.push_back(
              liftable("protected", "it changes " + path, "protected", may_change_file_));
        }
      }
    } catch (const sys::Error& error) {
      verdict.origin = Origin::kUnproved;
      verdict.lines.clear();
      verdict.checks = {{"origin", false, error.what()}};
    }
    return verdict;
  }

 private:
  // For a commit that is no merge, and matches no run.
  std::string advise_on(const git::Commit& commit) {
    if (!commit.runs.empty()) {
      return "; if it is a squash that has commits of your own too, merge without squashing";
    }
    return evidence_.is_empty() ? "; the clone has none at all, so " + describe_fetch() : "";
  }

  // No flag lets a commit claim what is not so.
  void reject(const git::Commit& commit, const std::string& why, CommitVerdict& verdict,
              const std::string& advice = "") const {
    verdict.runs.clear();
    verdict.origin = commit.runs.empty() ? Origin::kUnattested : Origin::kUnproved;
    verdict.checks = {
        commit.runs.empty()
            ? liftable("origin",
                       fmt::format("no trusted evidence in this clone covers it{}{}{}",
                                   why.empty() ? "" : ": ", why, advice),
                       "unattested", request_.allow_unattested)
            : Finding{"origin", false,
                      fmt::format("it names run {:.12}, but {}{}", commit.runs[0], why, advice)}};
  }

  bool meets_demands(const Match& match) {
    return (request_.allow_filtered || count_filtered(match) == 0) &&
           std::ranges::all_of(match.steps, [&](const Step& step) {
             return std::ranges::all_of(findings_of(*step.by), &Finding::holds);
           });
  }

  void judge_merge(const git::Commit& commit, CommitVerdict& verdict) {
    if (const std::string own = comparer_.own_change_of_merge(commit); !own.empty()) {
      reject(commit, own, verdict);
    } else {
      verdict.origin = Origin::kMerge;
      verdict.checks = {{"origin", true, "a merge with no change of its own"}};
    }
  }

  void judge_match(const git::Commit& commit, const Match& match, CommitVerdict& verdict) {
    std::vector<Vouched*> vouchers;
    for (const Step& step : match.steps) {
      if (!sys::contains(vouchers, step.by.get())) {
        vouchers.push_back(step.by.get());
      }
      if (!sys::contains(verdict.runs, step.by->said.run)) {
        verdict.runs.push_back(step.by->said.run);
      }
    }
    for (const std::string& run : commit.runs) {
      if (std::ranges::none_of(vouchers, [&](const Vouched* one) {
            return one->said.run == run || sys::contains(one->said.line, run);
          })) {
        return reject(commit, fmt::format("it has no work of run {:.12}", run), verdict);
      }
    }
    // Without a trailer that is only unattested, which must not excuse a run that fails.
    if (const std::string returned = matcher_.use(commit, match);
        !returned.empty() && (!commit.runs.empty() || meets_demands(match))) {
      return reject(commit, returned, verdict);
    }
    verdict.origin = match.is_identical ? Origin::kRun : Origin::kSameChange;
    verdict.checks = {{"origin", true, describe_match(match, verdict.runs)}};
    judge_ground(commit, match, verdict);
    judge_filters(match, verdict);
    for (Vouched* vouched : vouchers) {
      add_findings_of_line(*vouched, verdict);
    }
  }

  void judge_ground(const git::Commit& commit, const Match& match, CommitVerdict& verdict) {
    if (const auto ground = matcher_.find_missing_ground(commit, match)) {
      verdict.checks.push_back(liftable(
          "base",
          ground->empty() ? "the run's work stood on no commit, and so fits any repository"
                          : fmt::format("the run's work stood on commit {:.12}, which is not in "
                                        "this commit's history",
                                        *ground),
          "other-base", request_.allow_other_base));
    }
  }

  void judge_filters(const Match& match, CommitVerdict& verdict) const {
    if (const uint64_t count = count_filtered(match); count > 0) {
      verdict.checks.push_back(
          liftable("filtered",
                   fmt::format("it has {} as a filter of the signing host printed {}, and not as "
                               "the run did",
                               sys::counted(count, "file"), count == 1 ? "it" : "them"),
                   "filtered", request_.allow_filtered));
    }
  }

  const std::vector<Finding>& findings_of(Vouched& vouched) {
    if (!vouched.findings) {
      vouched.findings = evidence_.judge(vouched);
      std::erase_if(*vouched.findings, [](const Finding& one) { return one.is_routine; });
    }
    return *vouched.findings;
  }

  void add_findings_of_line(Vouched& vouched, CommitVerdict& verdict) {
    const bool is_first = !std::exchange(vouched.were_findings_shown, true);
    const std::vector<Finding>& findings = findings_of(vouched);
    std::ranges::copy_if(findings, std::back_inserter(verdict.checks),
                         [&](const Finding& one) { return is_first || !one.holds; });
    if (request_.tells_lines && has_good_receipts(findings)) {
      verdict.lines.push_back(locate_line(vouched));
    }
  }

  bool changes_file(const git::Commit& commit, const Match& match, const std::string& path) {
    // `files` spares reading a tree, but is against the first parent alone. It is also the signer's
    // word, which must not be enough to change who is trusted.
    if (keeps_rules_ && match.is_identical && commit.parents.size() < 2) {
      const std::string key = git::key_of(path);
      return std::ranges::any_of(match.steps[0].commit->files,
                                 [&](const std::string& line) { return line.starts_with(key); });
    }
    const auto file_in = [&](const std::string& id) {
      return id.empty() ? git::TreeEntry() : objects_.entry_at(id, path);
    };
    const bool differs = std::ranges::any_of(
        commit.parents.empty() ? Names{""} : commit.parents,
        [&](const std::string& parent) { return file_in(parent) != file_in(commit.id); });
    return differs && !comparer_.has_merged_file(commit, path);
  }

  git::Objects& objects_;
  const AuditRequest& request_;
  bool may_change_file_;
  bool keeps_rules_;
  StoredEvidence evidence_;
  FileEdits edits_;
  Comparer comparer_;
  Matcher matcher_;
};

void read_expectations(git::Objects& objects, AuditRequest& request, AuditedRange& range) {
  const std::string holder = request.expectations ? "" : range.base;
  const std::string file_name = request.expectations
                                    ? sys::printable(request.expectations_path)
                                    : fmt::format("the {} of {}", kExpectationsFile, request.base);
  if (request.expectations) {
    range.expectations = "the file of --expectations";
  } else if (const auto file = objects.entry_at(range.base, kExpectationsFile); !file.id.empty()) {
    range.expectations = fmt::format("{:.12}:{}", range.base, kExpectationsFile);
    if (!file.is_regular()) {
      sys::fail("{} is not a regular file", range.expectations);
    }
    request.expectations.emplace(range.expectations, objects.read(file.id, "blob"),
                                 json::Comments::kAllowed);
  }
  if (request.expectations) {
    add_expectations(request.expectations->root(), range.expectations, objects, holder, request);
  }
  if (const oidc::Issuer& issuer = request.demands.issuer; !issuer.url.empty()) {
    issuer.require_complete();
  } else if (!issuer.keys.empty() || !issuer.claims.empty()) {
    sys::fail(R"(an issuer's keys or claims are given, but no --issuer, and no "issuer" in {})",
              file_name);
  } else if (request.demands.trusted.keys.empty()) {
    sys::fail(R"(no key is trusted; give --key, or list "keys" in {})", file_name);
  }
}

void audit_in_cell(const git::HostRepository& clone, AuditRequest request) {
  const git::Git git = git::open_clone(clone);
  AuditedRange range{git::resolve_commit(git, request.base), git::resolve_commit(git, request.tip)};
  git::Objects objects(git);
  const bool may_change_file = request.demands.allow_protected;
  read_expectations(objects, request, range);
  cell::reply(AuditReply{.range = range});
  Auditor auditor(git, objects, request, {range.base, range.tip}, may_change_file);
  bool is_empty = true;
  Names batch;
  const auto judge_batch = [&] {
    auditor.ask_ahead(batch);
    for (const std::string& id : std::exchange(batch, {})) {
      cell::reply(AuditReply{.verdict = auditor.judge(*objects.commit(id))});
    }
  };
  git::for_each_commit(git, range.base, range.tip, [&](const std::string& id) {
    is_empty = false;
    batch.push_back(id);
    if (batch.size() == kCommitsInBatch) {
      judge_batch();
    }
  });
  judge_batch();
  if (is_empty) {
    sys::fail("{}..{} has no commit, so nothing was checked", request.base, request.tip);
  }
  cell::reply(AuditReply());
}

}  // namespace

std::vector<changes::Allowance> AuditRequest::allowances() {
  std::vector<changes::Allowance> all = demands.allowances();
  all.push_back(
      {"unattested", &allow_unattested, "with --commits: pass a commit that no evidence covers"});
  all.push_back({"other-base", &allow_other_base,
                 "with --commits: pass work that stood on a commit which the history lacks"});
  all.push_back({"filtered", &allow_filtered,
                 "with --commits: pass files that a filter such as git-crypt has rewritten"});
  return all;
}

bool CommitVerdict::passed() const {
  return !checks.empty() && std::ranges::all_of(checks, &Finding::holds);
}

void audit_commits(const AuditRequest& request,
                   const std::function<void(const AuditedRange&)>& begin,
                   const std::function<void(const CommitVerdict&)>& take) {
  const git::HostRepository clone = git::find_clone();
  cell::Cell cell = clone.cell(request.demands.private_directories);
  // The clone's owner, as whom the cell runs, may be unable to search the way to it.
  if (const std::string checker = oidc::Issuer::program(); sys::try_stat_target(checker)) {
    cell.readable.push_back(sys::real_path(checker));
  }
  cell::Helper helper({}, [&] {
    cell::enter(cell);
    audit_in_cell(clone, request);
  });
  for (;;) {
    const auto reply = helper.receive<AuditReply>(kTimeForCommit, kMaxVerdictBytes);
    if (reply.range) {
      begin(*reply.range);
    } else if (reply.verdict) {
      take(*reply.verdict);
    } else {
      return helper.await_end();
    }
  }
}

}  // namespace runwax::evidence
