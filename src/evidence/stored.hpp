#pragma once

#include "runwax/changes/gate.hpp"
#include "runwax/evidence/attestation.hpp"
#include "runwax/git/objects.hpp"

// The evidence that a clone holds, as far as a trusted key stands behind it. For the gate, in its
// cell.
namespace runwax::evidence {

struct Vouched {
  Attestation said;
  git::Objects::Tree files;
  std::optional<std::vector<changes::Finding>> findings;  // once its line has been judged
  std::optional<changes::ExportedLine> line;              // if its tokens are why it is trusted
  bool were_findings_shown = false;
};

// One commit that a run made.
struct Step {
  // The same for each commit that `branch` makes of this piece of work.
  [[nodiscard]] digest::Digest work() const;
  [[nodiscard]] git::Change change() const;
  [[nodiscard]] std::string_view first_parent() const;

  std::shared_ptr<Vouched> by;
  const AttestedCommit* commit = nullptr;
};

// Those of one run, parents first.
struct Steps {
  std::vector<Step> all;
  std::map<std::string_view, size_t> places;  // by their ids
  std::vector<std::shared_ptr<Vouched>> attestations;
};

// How to get the evidence, as part of a message.
std::string describe_fetch();

class StoredEvidence {
 public:
  StoredEvidence(const git::Git& git, git::Objects& objects, const changes::GateRequest& request)
      : git_(git), objects_(objects), request_(request) {}

  // Has git begin to fetch the evidence of these.
  void ask_ahead(Names runs);
  // Fails with the reason if there is none that a trusted key has signed.
  std::shared_ptr<const Steps> of(const std::string& run);
  std::shared_ptr<const Steps> try_of(const std::string& run);
  // Those whose branch changes just these paths, then those that left one of the files just so, and
  // then some that changed one of them. The first call reads all evidence.
  Names runs_that_may_have(const git::Change& change);
  // Whether the clone has no ref of evidence, trusted or not.
  bool is_empty() { return all_runs().empty(); }
  // All that the gate demands of a line of runs.
  std::vector<changes::Finding> judge(const Vouched& vouched);

 private:
  const Names& all_runs();
  void gather_clues();
  git::Objects::Tree list_files(const std::string& run);
  Steps read(const std::string& run);
  // Null, with the reason in `distrust`, unless the key or the job that signed it is trusted.
  std::shared_ptr<Vouched> admit(std::string_view attestation, const git::Objects::Tree& files,
                                 std::string& distrust);
  changes::ExportedLine read_line(const Vouched& vouched);
  changes::Finding check_disclosed(const std::string& name, const std::string& id,
                                   const changes::ExportedLine& line);

  const git::Git& git_;
  git::Objects& objects_;
  const changes::GateRequest& request_;
  std::map<std::string, std::shared_ptr<const Steps>> recent_;
  std::map<std::string, git::Objects::Tree> listed_;  // of those that were asked for ahead
  std::optional<Names> all_runs_;
  std::vector<std::pair<size_t, size_t>> clues_;  // sorted: a hash, and a place among those
  bool has_clues_ = false;
  size_t id_size_ = 0;
};

}  // namespace runwax::evidence
