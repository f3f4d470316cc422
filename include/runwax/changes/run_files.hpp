#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "runwax/receipt/saved.hpp"

// Writes one run's change sets into the data directory, where store.hpp finds them. Whenever the
// writer is killed, the note of saves names files that are whole. For the supervisor.
namespace runwax::changes {

struct SetFiles {
  sys::Fd patch;
  sys::Fd originals;
  sys::Fd bundle;
};

class RunFiles {
 public:
  // Borrows the directory, and makes nothing in it yet.
  RunFiles(const site::PrivateDirectory& data, std::string run_id)
      : data_(data), run_id_(std::move(run_id)) {}

  // What a change set may take.
  [[nodiscard]] uint64_t room() const;
  // Copies the files, unless the last save is the same. Empties the bundle, which is needed only
  // once.
  void save(const std::string& host_directory, receipt::ChangeSummary set, const SetFiles& files);

  // Empty files for the change set of the run's end.
  SetFiles begin_last(const std::string& alias, const std::string& host_directory);
  receipt::ChangeSummary finish_last(receipt::ChangeSummary set, const SetFiles& files);
  void give_up_last(const std::string& alias);
  // Marked as incomplete.
  [[nodiscard]] std::optional<receipt::ChangeSummary> last_saved(const std::string& alias) const;
  // Removes the note, and each saved file that none of these needs.
  void keep_only(std::vector<receipt::ChangeSummary> sets);

 private:
  void prepare(const std::string& alias, const std::string& host_directory);
  void copy_in(int file, const std::string& name) const;
  void keep_saved_commits(receipt::ChangeSummary& set) const;
  void note(const receipt::ChangeSummary& set);
  void remove_saves_but(const std::vector<receipt::ChangeSummary>& sets) const;
  [[nodiscard]] std::vector<receipt::ChangeSummary> all_saved() const;

  const site::PrivateDirectory& data_;
  std::string run_id_;
  // Once it is open, a change to the modes above it stops no write.
  std::optional<site::PrivateDirectory> run_;
  std::set<std::string> prepared_;
  std::map<std::string, receipt::ChangeSummary> saved_;
};

}  // namespace runwax::changes
