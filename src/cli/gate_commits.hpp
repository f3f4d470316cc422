#pragma once

#include "runwax/changes/gate.hpp"
#include "runwax/evidence/audit.hpp"
#include "runwax/json/value.hpp"

// Prints the gate's findings, and the verdicts of `--commits` as they come. For `runwax-plan`.
namespace runwax::cli {

json::Value text_or_null(const std::string& text);
std::string describe_checks(const std::vector<changes::Finding>& findings, std::string_view indent);
json::Value checks_to_json(const std::vector<changes::Finding>& findings);

// Fails, with each fault, unless it is a pass.
void require_pass(const changes::GateVerdict& verdict);

struct JudgedCommits {
  void require_pass() const;

  evidence::AuditedRange range;
  std::string origins;     // such as "2 commits of runs, 0 merges and 0 unattested"
  std::string stopped_by;  // the error that kept the gate from the range's end
  std::string error;       // empty for a pass
};

// As `evidence::audit_commits`, but a failure is part of the result.
JudgedCommits judge_commits(const evidence::AuditRequest& request,
                            const std::function<void(const evidence::AuditedRange&)>& begin,
                            const std::function<void(const evidence::CommitVerdict&)>& take);

// Fails unless every commit passes.
void gate_commits(const evidence::AuditRequest& request, bool as_json);

}  // namespace runwax::cli
