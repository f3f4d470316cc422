#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/digest/digest.hpp"
#include "runwax/site/directories.hpp"
#include "runwax/sys/error.hpp"

// One file of the index of runs: sorted rows, each of which leads from a key to one receipt. For
// any process that looks for a run. A file is replaced whole and never synced. Instead, each row
// has a checksum, so that a reader notices any damage that could change its answer.
namespace runwax::receipt {

inline constexpr const char* kIndexDirectory = "index";

// The index is at fault, so one that is made anew would do better.
class BadIndex : public sys::Error {
 public:
  using sys::Error::Error;
};

// What a row's key is made of, and so which receipt it leads to.
enum class KeyKind : char {
  kRun = 'i',        // a run's id: each of its receipts
  kName = 'n',       // the digest of a container id or a label: a run's first receipt
  kContainer = 'c',  // a container id: the same
  kStarted = 's',    // a scope: the first receipt that is kept of a run that was not refused
  kRefused = 'r',    // a scope: a refusal, unless it is of an `exec`
  kRotate = 'k',
  kPrune = 'p',
  kBeginning = 'b',  // the journal's first receipt
};

struct Row {
  // The kind, and as much of the text as fits. So a row may lead to a receipt that is not meant.
  using Key = std::array<char, 24>;
  static Key key_of(KeyKind kind, std::string_view text);

  Key key{};
  uint64_t sequence = 0;
  int64_t time = 0;  // in nanoseconds
  uint64_t segment = 0;
  uint32_t offset = 0;
  uint32_t size = 0;
  uint64_t line = 0;
  uint64_t checksum = 0;
};

// Which part of the journal a table was made from.
struct Coverage {
  uint64_t closed_segments = 0;
  digest::Digest stamps;  // of those segments' files, as they were
  uint64_t bytes = 0;     // of the segment that follows them
  digest::Digest content;
  Row last;  // with the sequence 0 if there was no receipt
};

class Table {
 public:
  // Positions of rows, with `end` just past the last.
  struct Range {
    uint64_t begin = 0;
    uint64_t end = 0;
  };

  Table() = default;
  // In memory. Sorts the rows by key and sequence, and drops those that repeat.
  Table(const Coverage& coverage, std::vector<Row> rows);
  // An empty one if the file is missing or its head is damaged.
  static Table load(const site::PrivateDirectory& data, const std::string& name);
  // Of a table that is in memory.
  void try_store(const site::PrivateDirectory& data, const std::string& name) const;

  [[nodiscard]] const Coverage& coverage() const { return head_.coverage; }
  [[nodiscard]] Range all() const { return {0, head_.rows}; }
  // These fail on a damaged row.
  [[nodiscard]] Range find(KeyKind kind, std::string_view text, bool is_prefix = false) const;
  [[nodiscard]] std::vector<Row> read(Range range) const;
  [[nodiscard]] Row at(uint64_t position) const { return read({position, position + 1}).front(); }

 private:
  struct Head {
    Coverage coverage;
    uint64_t rows = 0;
    uint64_t salt = 0;      // so that a row of another file does not pass
    uint64_t checksum = 0;  // also of the file's name
  };

  Head head_;
  sys::Fd file_;
  std::vector<Row> rows_;  // if there is no file
};

// Empty if the index has no such file, or it cannot be used.
sys::Fd try_open_index_file(const site::PrivateDirectory& data, const std::string& name);
// Does nothing if the disk is read-only or nearly full, or another process is writing there.
void try_store_index_file(const site::PrivateDirectory& data, const std::string& name,
                          std::string_view bytes);

}  // namespace runwax::receipt
