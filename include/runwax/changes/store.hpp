#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/changes/protected.hpp"
#include "runwax/receipt/report.hpp"
#include "runwax/receipt/saved.hpp"
#include "runwax/site/directories.hpp"

// Finds the change sets in the data directory. For the verbs; set_files.hpp has the names of their
// files.
namespace runwax::changes {

// What the receipts of a run say of one change set.
struct Claim {
  // Of what the view held at its end, and so perhaps of an earlier run's.
  [[nodiscard]] bool may_lack_work() const { return omitted > 0 || history.git_error; }

  std::string alias;
  digest::Digest digest;
  uint64_t files = 0;
  uint64_t omitted = 0;
  Additions protect;
  std::vector<std::string> secrets;  // the names of those that it holds
  receipt::History history;
  receipt::View view;
  bool incomplete = false;
  std::optional<digest::Digest> lists;
  std::vector<std::string> omissions;  // some, from the stored change set and not from a receipt
};

std::vector<Claim> claims_of(const receipt::StartedRun& run);

struct ChangeSet {
  [[nodiscard]] json::Value to_json(const receipt::RunSummary& run) const;

  std::string run_id;
  Claim claim;
  sys::Fd patch;               // has the claimed digest
  sys::Fd originals;           // empty if there are none
  std::string host_directory;  // empty for a tree of the library
};

// Holds the stored patch against the run's verified receipts. `alias` may be empty if there is only
// one.
ChangeSet open_change_set(const site::PrivateDirectory& data,
                          const std::vector<receipt::Receipt>& receipts, std::string_view alias);

// Held against the receipt likewise. Empty if the run made no commit.
sys::Fd open_bundle(const site::PrivateDirectory& data, const ChangeSet& set);

// The directory of stored_input.hpp. Empty if the change set has none.
sys::Fd open_input(const site::PrivateDirectory& data, const ChangeSet& set);

// Held against the exit receipt, if there is one. Empty if the run kept nothing.
sys::Fd open_kept(const site::PrivateDirectory& data, const std::string& run_id,
                  const receipt::StartedRun& run);

// No change set is dropped or pruned until this is closed.
sys::Fd hold_change_sets(const site::PrivateDirectory& data);

// For reading. Fails if a symlink has appeared in its path, which would lead the patch elsewhere.
sys::Fd open_host_directory(const ChangeSet& set);

// For each change set whose run has no record: an earlier release wrote none, and a power cut may
// cost one. A failure is a warning.
void record_projects_of_change_sets(const site::PrivateDirectory& data);

[[nodiscard]] bool has_change_sets(const site::PrivateDirectory& data, const std::string& run_id);

}  // namespace runwax::changes
