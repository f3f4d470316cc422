#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/receipt/envelope.hpp"
#include "runwax/receipt/lines.hpp"
#include "runwax/site/directories.hpp"

// The journal's files. For any process that reads it or appends to it.
namespace runwax::receipt {

// A segment that has reached this size takes no more receipts.
inline constexpr uint64_t kSegmentBytes = uint64_t{1} << 20;

// Where the journal ends.
struct Tail {
  uint64_t segment = 0;  // 0: there is none yet
  uint64_t size = 0;     // of its whole receipts
  std::string torn;      // what follows them
  bool lacks_newline = false;
  std::optional<Receipt> last;
  std::string damage;  // why the last whole line is no receipt
};

// The journal's files. A segment is known by the sequence at which it was begun.
class Segments {
 public:
  explicit Segments(const site::PrivateDirectory& data);
  // Returns whether there was no journal yet.
  static bool create(const site::PrivateDirectory& data);
  static bool exist(const site::PrivateDirectory& data);

  [[nodiscard]] const site::PrivateDirectory& directory() const { return directory_; }
  // Held by whoever changes the journal or looks for its end.
  [[nodiscard]] sys::Fd lock_end() const;
  // Shared by readers, and exclusive while receipts are dropped. Taken before `lock_end`.
  [[nodiscard]] sys::Fd lock_beginning(int operation) const;

  // In order, from the one that would hold `sequence`.
  [[nodiscard]] std::vector<uint64_t> list(uint64_t sequence = 0) const;
  [[nodiscard]] LineReader read(uint64_t segment, std::optional<uint64_t> size = {}) const;
  // Without a `size`, up to the file's end. Fails on a part that is far larger than a segment.
  [[nodiscard]] std::string read_part(uint64_t segment, uint64_t offset,
                                      std::optional<uint64_t> size) const;
  // Changes whenever the file does.
  [[nodiscard]] std::string stamp(uint64_t segment) const;
  // The paths of the torn lines that were set aside.
  [[nodiscard]] std::vector<std::string> list_set_aside() const;
  [[nodiscard]] std::string path(uint64_t segment) const;

  // The caller of these holds `lock_end`.
  // Takes the same time for any journal.
  [[nodiscard]] Tail find_tail() const;
  void sync(const Tail& tail) const;
  void check_writable(const Tail& tail) const;
  // Sets a torn line aside, with a warning.
  void mend(Tail& tail) const;
  // Synced. After a failure the journal is as it was.
  void append(Tail& tail, Receipt receipt, std::string_view line) const;
  [[nodiscard]] std::optional<Anchor> read_acknowledged() const;
  void write_acknowledged(const Anchor& anchor) const;

  // The caller holds `lock_beginning` alone, and not `lock_end`. A later receipt must exist.
  void drop_through(uint64_t sequence) const;

 private:
  [[nodiscard]] Tail tail_of(uint64_t segment) const;
  [[nodiscard]] std::optional<Tail> find_hinted_tail() const;
  void trim(uint64_t segment, uint64_t through) const;

  site::PrivateDirectory directory_;
};

}  // namespace runwax::receipt
