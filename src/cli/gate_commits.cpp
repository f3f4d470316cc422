#include "gate_commits.hpp"

#include "runwax/cli/verb.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

std::string describe_commit(const evidence::CommitVerdict& verdict) {
  const std::string text =
      fmt::format("{:<5} {:.12} {}\n", verdict.passed() ? "ok" : "FAIL",
                  sys::printable(verdict.commit), sys::printable(verdict.subject));
  return text + describe_checks(verdict.checks, "      ");
}

std::string commit_to_json(const evidence::CommitVerdict& verdict) {
  return json::dump(json::printable(json::object({{"commit", verdict.commit},
                                                  {"subject", verdict.subject},
                                                  {"ok", verdict.passed()},
                                                  {"origin", json::encode(verdict.origin)},
                                                  {"runs", json::array(verdict.runs)},
                                                  {"checks", checks_to_json(verdict.checks)}})));
}

struct CommitCounts {
  void add(const evidence::CommitVerdict& verdict) {
    ++all;
    unattested += verdict.origin == evidence::Origin::kUnattested ? 1 : 0;
    merges += verdict.origin == evidence::Origin::kMerge ? 1 : 0;
    if (!verdict.passed() && failed++ == 0) {
      const auto first = std::ranges::find(verdict.checks, false, &changes::Finding::holds);
      first_fault = fmt::format("{:.12}: {}", verdict.commit,
                                first == verdict.checks.end() ? "" : first->detail);
    }
  }

  uint64_t all = 0;
  uint64_t unattested = 0;
  uint64_t merges = 0;
  uint64_t failed = 0;
  std::string first_fault;
};

// The list comes first, so that it need not be held.
void end_json(const evidence::AuditedRange& range, const std::string& error) {
  const std::string rest =
      json::dump(json::object({{"base", text_or_null(range.base)},
                               {"tip", text_or_null(range.tip)},
                               {"expectations", text_or_null(range.expectations)},
                               {"ok", error.empty()},
                               {"error", text_or_null(error)}}));
  print("\n]," + rest.substr(1) + "\n");
}

}  // namespace

json::Value text_or_null(const std::string& text) {
  return text.empty() ? json::Value() : json::Value(sys::printable(text));
}

std::string describe_checks(const std::vector<changes::Finding>& findings,
                            std::string_view indent) {
  std::string text;
  for (const changes::Finding& finding : findings) {
    text += fmt::format("{}{:<5} {:<16} {}\n", indent, finding.holds ? "ok" : "FAIL",
                        sys::printable(finding.check), sys::printable(finding.detail));
  }
  return text;
}

json::Value checks_to_json(const std::vector<changes::Finding>& findings) {
  json::Value checks = json::array();
  for (const changes::Finding& finding : findings) {
    checks.push(json::object({{"check", sys::printable(finding.check)},
                              {"ok", finding.holds},
                              {"detail", sys::printable(finding.detail)}}));
  }
  return checks;
}

void require_pass(const changes::GateVerdict& verdict) {
  std::vector<std::string> failures;
  for (const changes::Finding& finding : verdict.findings) {
    if (!finding.holds) {
      failures.push_back(finding.check + ": " + finding.detail);
    }
  }
  if (!verdict.passed()) {
    sys::fail("gate failed: {}", sys::join(failures, "; "));
  }
}

void JudgedCommits::require_pass() const {
  if (!error.empty()) {
    sys::fail("gate failed: {}", error);
  }
}

JudgedCommits judge_commits(const evidence::AuditRequest& request,
                            const std::function<void(const evidence::AuditedRange&)>& begin,
                            const std::function<void(const evidence::CommitVerdict&)>& take) {
  JudgedCommits judged;
  CommitCounts counts;
  try {
    evidence::audit_commits(
        request, [&](const evidence::AuditedRange& range) { begin(judged.range = range); },
        [&](const evidence::CommitVerdict& verdict) {
          take(verdict);
          counts.add(verdict);
        });
  } catch (const sys::Error& failure) {
    judged.error = judged.stopped_by = failure.what();
  }
  if (judged.error.empty() && counts.failed > 0) {
    judged.error = fmt::format("{} of {}; the first is {}", counts.failed,
                               sys::counted(counts.all, "commit"), counts.first_fault);
  }
  judged.origins =
      fmt::format("{} of runs, {} and {} unattested",
                  sys::counted(counts.all - counts.merges - counts.unattested, "commit"),
                  sys::counted(counts.merges, "merge"), counts.unattested);
  return judged;
}

void gate_commits(const evidence::AuditRequest& request, bool as_json) {
  const auto begin = [&](const evidence::AuditedRange& range) {
    if (!as_json && !range.expectations.empty()) {
      print(fmt::format("with the expectations in {}\n", sys::printable(range.expectations)));
    }
  };
  std::string separator = "\n";
  const auto take = [&](const evidence::CommitVerdict& verdict) {
    print(as_json ? separator + commit_to_json(verdict) : describe_commit(verdict));
    separator = ",\n";
  };
  print(as_json ? R"({"commits":[)" : "");
  const JudgedCommits judged = judge_commits(request, begin, take);
  if (as_json) {
    end_json(judged.range, judged.error);
  } else if (judged.error.empty()) {
    print(fmt::format("gate passed: {:.12}..{:.12}, with {}\n", sys::printable(judged.range.base),
                      sys::printable(judged.range.tip), judged.origins));
  }
  judged.require_pass();
}

}  // namespace runwax::cli
