#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "index_table.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/receipt/verify.hpp"

// Makes the index's rows from the journal's lines. For any process that finds the index behind.
namespace runwax::receipt {

// The scopes under which a run is listed. Each run is in the first.
inline constexpr std::string_view kEveryRun = "*";
// Its record was unreadable or may still come, so each question about a project must look again.
inline constexpr std::string_view kUndecided = "?";
std::string scope_of_project(const std::string& directory);
// Of the projects in that directory which were no directories, and so may be single files.
std::string scope_of_files_in(const std::string& directory);

std::string key_of_name(std::string_view name);
// It shares its container and label with a run, and must not take that run's names.
bool is_refused_exec(const Receipt& receipt);
// Unverified. Fails if the row leads to no receipt, or to one with another sequence.
Receipt read_receipt_at(const Segments& segments, const Row& row);

// Fails unless the receipts are one unbroken chain. It checks no signature.
class Indexer {
 public:
  // Goes on from the `earlier` tables, which are in the journal's order.
  Indexer(const Snapshot& journal, std::vector<const Table*> earlier);

  // `text` is a segment from its start, of which the first `skipped` bytes are indexed already.
  void add(uint64_t segment, std::string_view text, size_t skipped = 0);
  // With the rows of the last of the earlier tables, whose place it takes.
  Table finish(Coverage coverage);

 private:
  void add_receipt(const Receipt& receipt);
  [[nodiscard]] bool is_first_of_its_run(const Receipt& receipt);
  [[nodiscard]] std::vector<std::string> scopes_of(const Receipt& receipt) const;
  void add_row(KeyKind kind, std::string_view text = {});

  const Snapshot& journal_;
  std::vector<const Table*> earlier_;
  Verifier chain_{PublicKey(), Shape::kChain};
  std::set<std::string> open_runs_;
  Row last_;
  std::vector<Row> rows_;
};

}  // namespace runwax::receipt
