#pragma once

#include <string>
#include <vector>

#include "runwax/changes/demands.hpp"
#include "runwax/changes/expectation.hpp"
#include "runwax/receipt/given_files.hpp"

// The verdict on one exported run, from nothing but files that the caller names.
namespace runwax::changes {

struct GateRequest {
  std::string export_path;  // "-" is stdin, here and for a patch
  receipt::GivenKeys trusted;
  std::vector<std::string> patches;  // each [ALIAS=]FILE
  std::vector<Expectation> expectations;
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
};

struct GateVerdict {
  [[nodiscard]] bool passed() const;

  std::string run;  // empty unless the receipts verify
  std::vector<Finding> findings;
  std::string key_file;  // of the key that signed, likewise
};

GateVerdict judge_run(const GateRequest& request);

}  // namespace runwax::changes
