#pragma once

#include <string>
#include <vector>

#include "runwax/changes/demands.hpp"
#include "runwax/changes/expectation.hpp"
#include "runwax/changes/exported_line.hpp"
#include "runwax/receipt/given_files.hpp"

// The verdict on one exported run, from nothing but files that the caller names.
namespace runwax::changes {

// What the flag --allow-NAME sets.
struct Allowance {
  std::string_view name;
  bool* given = nullptr;
  std::string_view help;
};

struct GateRequest {
  std::vector<Allowance> allowances();

  std::string export_path;  // "-" is stdin, here and for a patch
  receipt::GivenKeys trusted;
  oidc::Issuer issuer;
  std::vector<std::string> patches;  // each [ALIAS=]FILE
  std::vector<Expectation> expectations;
  std::vector<Expectation> of_every_run;         // whatever its place in a line
  std::vector<std::string> private_directories;  // runwax's own, if this host has them
  Tolerance tolerance;
  bool allow_missing_controls = false;
  bool allow_nested_sandbox = false;
  bool allow_exec = false;
  bool allow_amended = false;
  bool allow_protected = false;
  bool allow_unknown_egress = false;
  bool allow_any_input = false;
  bool allow_unmeasured = false;
  bool no_patch = false;
};

struct Finding {
  std::string check;
  bool holds = false;
  std::string detail;
  bool is_routine = false;  // it holds, and says only what is so of every good run
  bool is_allowed = false;  // it holds only by a flag, or by the file of expectations
};

// Of a demand that has a fault. Whoever gave its flag is not told the remedy.
Finding report_fault(const Demand& demand, const std::string& remedy = "");

struct GateVerdict {
  [[nodiscard]] bool passed() const;

  std::string run;  // empty unless the receipts verify
  std::vector<Finding> findings;
  std::string key_file;           // of the key that signed, likewise
  std::vector<ExportedRun> runs;  // of the line, likewise
};

GateVerdict judge_run(const GateRequest& request);

// What `branch` has signed of one grant's work, in place of its patch and its input.
struct BranchedWork {
  std::string alias;
  std::string base;  // the caller holds this against the history
  std::vector<std::string> protected_paths;
};

// The same demands, of a line whose receipts the caller trusts.
std::vector<Finding> judge_branched(const GateRequest& request, const ExportedLine& line,
                                    const BranchedWork& work);

}  // namespace runwax::changes
