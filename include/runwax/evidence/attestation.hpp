#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runwax/receipt/envelope.hpp"
#include "runwax/receipt/given_files.hpp"

// What `branch` signs: that it made these commits of one run's work. A receipt cannot say so,
// because a commit's id and files depend on the host's repository and filters. The members' names
// are the keys in JSON, and docs/auditing.md has their meanings. For `branch` and the gate.
namespace runwax::evidence {

using Names = std::vector<std::string>;

// The ref of a run is this and its id. It names a commit with these files.
inline constexpr std::string_view kRefs = "refs/runwax/";
inline constexpr const char* kReceiptsFile = "receipts.jsonl";
inline constexpr const char* kAttestationsFile = "commits.jsonl";

struct AttestedCommit {
  std::string id;
  std::string source;  // its id in the run's bundle; empty for what the run left uncommitted
  Names parents;
  Names files;                     // against the first parent, as `git::format_change` has them
  json::IfSet<uint64_t> filtered;  // how many of them are what a filter printed, on its word alone
};

struct Attestation {
  // Nothing if it names a key that is not trusted. Fails if it is malformed or was changed.
  static std::optional<Attestation> verify(std::string_view line, const receipt::GivenKeys& keys);
  // The same for whichever key it names.
  static Attestation verify(std::string_view line);
  // With no signature yet.
  [[nodiscard]] receipt::Envelope envelope() const;

  receipt::PublicKey key;
  std::string run;
  digest::Digest exit_receipt;  // which names all earlier receipts of the line in turn
  std::string grant;
  std::string base;  // the commit that the line began at; empty if there was none
  Names line;        // the runs that it continues
  Names follows;     // the runs that are named by commits on which these stand
  Names protected_;  // the first few such paths in its work
  std::vector<digest::Digest> squashes;  // `paths_digest` of the branch, from each run on
  std::vector<AttestedCommit> commits;   // parents first
};

}  // namespace runwax::evidence
