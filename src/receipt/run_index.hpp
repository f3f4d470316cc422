#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "indexer.hpp"
#include "runwax/receipt/history.hpp"
#include "runwax/sys/units.hpp"

// The index of runs, which says where in the journal to read. It is a cache that readers keep, so
// no start pays for it and no writer need know of it. For any process that looks for a run.
//
// One table covers the segments that are closed, and holds while their files' sizes and times are
// the same. The other covers the last segment, and holds while that begins with the same bytes.
namespace runwax::receipt {

// Rows of several tables, from the newest back.
class NewestFirst {
 public:
  void add(const Table& table, Table::Range range) { parts_.push_back({&table, range}); }
  // Once, with rows in any order.
  void add(std::vector<Row> rows);

  std::optional<Row> next();
  [[nodiscard]] uint64_t left() const;

 private:
  struct Part {
    const Table* table;
    Table::Range range;
  };

  std::vector<Part> parts_;
  std::vector<Row> loose_;
};

// Each failure is a sys::Error, and says nothing of the journal itself.
class RunIndex {
 public:
  enum class Stored : uint8_t { kUsed, kIgnored };

  // Catches up with the snapshot, and stores what it has learned if it can.
  RunIndex(const Snapshot& journal, Stored stored);

  // In the journal's order.
  [[nodiscard]] std::vector<Row> find(KeyKind kind, std::string_view text = {},
                                      bool is_prefix = false) const;
  [[nodiscard]] Receipt read(const Row& row) const { return read_receipt_at(segments(), row); }
  // Those from `first_sequence` on, unverified.
  [[nodiscard]] std::vector<Receipt> read_run(const FoundRun& run) const;
  // The runs of `kind`, kStarted or kRefused, that began at `since` or later.
  [[nodiscard]] NewestFirst runs(KeyKind kind, const std::optional<Project>& project,
                                 sys::Time since = {}) const;

 private:
  [[nodiscard]] const Segments& segments() const { return journal_.segments(); }
  void cover_closed_segments(const std::vector<uint64_t>& closed);
  void cover_last_segment();
  [[nodiscard]] std::vector<Row> find_by_records(KeyKind kind, const Project& project) const;

  const Snapshot& journal_;
  Table closed_;
  Table last_;
};

void try_remove_tables(const site::PrivateDirectory& data);

// Fails unless the run's record still has the project under which the index found it.
void require_run_of(const std::optional<Project>& project, const Snapshot& journal,
                    const std::string& run_id);

// Has `question` answered by the index, which is made anew if it proves bad. False after any other
// failure, as on a damaged journal: the caller then reads the journal, and says what it finds.
bool ask_index(const Snapshot& journal, const std::function<void(const RunIndex&)>& question);

}  // namespace runwax::receipt
