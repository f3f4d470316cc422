#pragma once

#include <string>
#include <vector>

#include "runwax/evidence/disclosure.hpp"
#include "runwax/git/branch.hpp"

// Signs for the commits that `branch` has made, and stores that in their repository with the
// receipts. For that verb. The key is used outside the cells in which git runs.
namespace runwax::evidence {

struct StoredRef {
  std::string name;
  std::vector<std::string> disclosed;  // its other files, also those that an earlier call added
};

class Recorder {
 public:
  // `receipts` are of the line's last run. Fails unless the line verifies, each run has its exit
  // receipt, and all that is to be disclosed is what the receipts name.
  Recorder(const site::Directories& site, const std::vector<receipt::Receipt>& receipts,
           std::string grant, const Disclosure& disclosure);

  [[nodiscard]] std::vector<git::RunOfLine> runs() const;
  // Gives the refs that hold the evidence.
  [[nodiscard]] std::vector<StoredRef> record(
      const git::Location& repository, const git::Branched& branched,
      const std::vector<std::string>& protected_paths) const;

  // The refs that `record` would write, with only the files that it would disclose itself.
  [[nodiscard]] std::vector<StoredRef> foresee(const git::Branched& branched) const;

  std::vector<std::string> notes;  // on what the evidence lacks, or has and may surprise

 private:
  struct Run {
    std::string id;
    receipt::StartedRun said;
    std::vector<std::pair<std::string, sys::Fd>> disclosed;
  };

  void disclose(Run& run, const Disclosure& disclosure, bool is_last);
  [[nodiscard]] bool gets_ref(const Run& run, const git::Branched& branched) const;
  [[nodiscard]] receipt::View view_in(size_t place) const;

  const site::Directories& site_;
  std::string grant_;
  std::vector<receipt::Receipt> receipts_;  // of all the line
  std::vector<Run> line_;
};

}  // namespace runwax::evidence
