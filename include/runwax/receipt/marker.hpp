#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runwax/receipt/journal.hpp"

// The list of runs that have no last receipt yet, so that a lost one is found without reading the
// journal. For any process that signs.
namespace runwax::receipt {

// A run's newest receipt.
struct RunProgress {
  std::optional<Event> event;
  std::optional<digest::Digest> digest;

  [[nodiscard]] bool ended() const { return event && ends_run(*event); }
  [[nodiscard]] bool running() const { return event && !ends_run(*event); }
};

// The file of one open run. Its existence is durable. Its content is a note that saves reading the
// journal, and is believed only while the supervisor lives, since a reboot may have lost a write.
// A `Writer` among the arguments stands for the journal's lock.
class Marker {
 public:
  // Returns the descriptor that holds it, not yet synced.
  static sys::Fd create(const site::PrivateDirectory& data, const Writer& journal,
                        const std::string& run_id);
  static void sync(const site::PrivateDirectory& data, int marker);
  static std::optional<Marker> open(const site::PrivateDirectory& data, const std::string& run_id,
                                    int flags = O_RDONLY);
  static std::vector<std::string> list(const site::PrivateDirectory& data);
  static void remove(const site::PrivateDirectory& data, const Writer& journal,
                     const std::string& run_id);
  // Where the run's supervisor takes orders. It lies beside the marker, and is removed with it.
  static std::string socket_path(const site::PrivateDirectory& data, const std::string& run_id);

  // Whether the run has a marker, and its supervisor lives.
  static bool is_held(const site::PrivateDirectory& data, const std::string& run_id) {
    const auto marker = open(data, run_id);
    return marker && marker->held();
  }

  [[nodiscard]] bool held() const;
  // False of a run that an earlier release began.
  [[nodiscard]] bool knows_amend() const { return knows_amend_; }
  // For a supervisor that is known to be dying, and lets go of its locks one by one.
  void await_release() const;
  // No receipt of the run has a lower sequence.
  [[nodiscard]] uint64_t first_sequence() const { return first_sequence_; }
  [[nodiscard]] RunProgress progress(const Writer& journal) const;
  // By reading the journal.
  [[nodiscard]] std::optional<Receipt> last_receipt(const Writer& journal) const;
  // An append notes nothing first and its progress last, so one that is killed leaves no stale
  // note.
  void note(const std::optional<RunProgress>& progress) const;

 private:
  Marker(sys::Fd file, std::string run_id) : file_(std::move(file)), run_id_(std::move(run_id)) {}
  void read_note();

  sys::Fd file_;
  std::string run_id_;
  uint64_t first_sequence_ = 0;
  bool knows_amend_ = false;
  std::optional<RunProgress> noted_;
};

}  // namespace runwax::receipt
