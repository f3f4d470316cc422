#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "runwax/changes/retained_view.hpp"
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
  void save(const RetainedView& view, receipt::ChangeSummary set, const SetFiles& files);

  // Empty files for the change set of the run's end.
  SetFiles begin_last(const RetainedView& view);
  receipt::ChangeSummary finish_last(receipt::ChangeSummary set, const SetFiles& files);
  void give_up_last(const std::string& alias);
  // Marked as incomplete.
  [[nodiscard]] std::optional<receipt::ChangeSummary> last_saved(const std::string& alias) const;
  // The same steps for what is kept of $HOME, which has one file and no note.
  void save_kept(int file);
  sys::Fd begin_kept();
  void finish_kept(int file) const;
  void give_up_kept() const;

  // Removes the note, and each saved file that none of these needs.
  void keep_only(std::vector<receipt::ChangeSummary> sets);

 private:
  void make_directory();
  void prepare(const RetainedView& view);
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
