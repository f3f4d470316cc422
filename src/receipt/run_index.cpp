#include "run_index.hpp"

#include <algorithm>

#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::receipt {
namespace {

constexpr const char* kClosedTable = "closed-segments";
constexpr const char* kLastTable = "last-segment";
// Raise it when a table's form or meaning changes.
constexpr int kIndexVersion = 1;
// With more runs than this whose records came late, a new index is cheaper than reading them.
constexpr size_t kMostLateRecords = 64;

void append_rows(std::vector<Row>& rows, const std::vector<Row>& more) {
  rows.insert(rows.end(), more.begin(), more.end());
}

}  // namespace

void NewestFirst::add(std::vector<Row> rows) {
  loose_ = std::move(rows);
  std::ranges::sort(loose_, {}, &Row::sequence);
}

std::optional<Row> NewestFirst::next() {
  std::optional<Row> newest = loose_.empty() ? std::nullopt : std::optional(loose_.back());
  Part* source = nullptr;
  for (Part& part : parts_) {
    if (part.range.begin == part.range.end) {
      continue;
    }
    if (const Row row = part.table->at(part.range.end - 1);
        !newest || row.sequence > newest->sequence) {
      newest = row;
      source = &part;
    }
  }
  if (source != nullptr) {
    --source->range.end;
  } else if (newest) {
    loose_.pop_back();
  }
  return newest;
}

uint64_t NewestFirst::left() const {
  uint64_t count = loose_.size();
  for (const Part& part : parts_) {
    count += part.range.end - part.range.begin;
  }
  return count;
}

RunIndex::RunIndex(const Snapshot& journal, Stored stored) : journal_(journal) {
  if (journal.tail().segment == 0) {
    return;
  }
  if (stored == Stored::kUsed) {
    closed_ = Table::load(journal.data(), kClosedTable);
    last_ = Table::load(journal.data(), kLastTable);
  }
  std::vector<uint64_t> closed = segments().list();
  std::erase_if(closed, [&](uint64_t segment) { return segment >= journal.tail().segment; });
  cover_closed_segments(closed);
  cover_last_segment();
}

void RunIndex::cover_closed_segments(const std::vector<uint64_t>& closed) {
  // The stamps are taken before the files are read, so that a change meanwhile shows next time.
  std::string stamps = fmt::format("{} {}", kIndexVersion, Records(journal_.data()).identity());
  bool holds = digest::of_bytes(stamps) == closed_.coverage().stamps;
  for (uint64_t count = 0; const uint64_t segment : closed) {
    stamps += segments().stamp(segment);
    if (++count == closed_.coverage().closed_segments) {
      holds = digest::of_bytes(stamps) == closed_.coverage().stamps;
    }
  }
  if (!holds) {
    closed_ = {};
  } else if (closed_.coverage().closed_segments == closed.size()) {
    return;
  }
  Indexer indexer(journal_, {&closed_});
  for (const uint64_t segment : std::span(closed).subspan(closed_.coverage().closed_segments)) {
    indexer.add(segment, segments().read_part(segment, 0, std::nullopt));
  }
  closed_ = indexer.finish({closed.size(), digest::of_bytes(stamps)});
  closed_.try_store(journal_.data(), kClosedTable);
}

void RunIndex::cover_last_segment() {
  const Tail& tail = journal_.tail();
  const std::string text = segments().read_part(tail.segment, 0, tail.size);
  const Coverage& known = last_.coverage();
  if (known.stamps != closed_.coverage().stamps || known.last.segment != tail.segment ||
      known.content != digest::of_bytes(std::string_view(text).substr(0, known.bytes))) {
    last_ = {};
  } else if (known.bytes == text.size()) {
    return;
  }
  Indexer indexer(journal_, {&closed_, &last_});
  indexer.add(tail.segment, text, last_.coverage().bytes);
  last_ = indexer.finish({closed_.coverage().closed_segments, closed_.coverage().stamps,
                          text.size(), digest::of_bytes(text)});
  last_.try_store(journal_.data(), kLastTable);
}

std::vector<Row> RunIndex::find(KeyKind kind, std::string_view text, bool is_prefix) const {
  std::vector<Row> rows = closed_.read(closed_.find(kind, text, is_prefix));
  append_rows(rows, last_.read(last_.find(kind, text, is_prefix)));
  if (is_prefix) {
    std::ranges::sort(rows, {}, &Row::sequence);
  }
  return rows;
}

std::vector<Receipt> RunIndex::read_run(const FoundRun& run) const {
  std::vector<Receipt> own;
  for (const Row& row : find(KeyKind::kRun, run.id)) {
    if (row.sequence < run.first_sequence || (!own.empty() && ends_run(own.back().event))) {
      continue;
    }
    if (Receipt receipt = read(row); receipt.run == run.id) {
      own.push_back(std::move(receipt));
    }
  }
  return own;
}

// The project's runs that are not in its own scope.
std::vector<Row> RunIndex::find_by_records(KeyKind kind, const Project& project) const {
  const Records records(journal_.data());
  std::vector<Row> rows;
  size_t late = 0;
  for (const Row& row : find(kind, kUndecided)) {
    const Record record = records.of(read(row).run);
    if (!record.projects.empty() && ++late > kMostLateRecords) {
      throw BadIndex("many runs have got their records since they were indexed");
    }
    if (project.has(record)) {
      rows.push_back(row);
    }
  }
  for (const Row& row :
       project.with_files ? find(kind, scope_of_files_in(project.directory)) : std::vector<Row>()) {
    const Record record = records.of(read(row).run);
    if (project.has(record) && !Project{project.directory}.has(record)) {
      rows.push_back(row);
    }
  }
  return rows;
}

NewestFirst RunIndex::runs(KeyKind kind, const std::optional<Project>& project,
                           sys::Time since) const {
  const std::string scope = project ? scope_of_project(project->directory) : std::string(kEveryRun);
  std::vector<Row> loose = project ? find_by_records(kind, *project) : std::vector<Row>();
  NewestFirst rows;
  if (since == sys::Time()) {
    rows.add(closed_, closed_.find(kind, scope));
    rows.add(last_, last_.find(kind, scope));
  } else {
    // A clock may have been set back, so the order of the rows says nothing of their times.
    append_rows(loose, find(kind, scope));
    std::erase_if(loose, [&](const Row& row) {
      return std::chrono::nanoseconds(row.time) < since.time_since_epoch();
    });
  }
  rows.add(std::move(loose));
  return rows;
}

void try_remove_tables(const site::PrivateDirectory& data) {
  for (const char* name : {kClosedTable, kLastTable}) {
    ::unlinkat(data.fd(), sys::join_path(kIndexDirectory, name).c_str(), 0);
  }
}

void require_run_of(const std::optional<Project>& project, const Snapshot& journal,
                    const std::string& run_id) {
  if (project && !project->has(Records(journal.data()).find(run_id).value_or(Record()))) {
    throw BadIndex(fmt::format("the record of run {} has changed", run_id));
  }
}

bool ask_index(const Snapshot& journal, const std::function<void(const RunIndex&)>& question) {
  Snapshot::Index& own = journal.index();
  for (const auto stored : {RunIndex::Stored::kUsed, RunIndex::Stored::kIgnored}) {
    if (own.is_unusable) {
      return false;
    }
    try {
      if (!own.opened) {
        own.opened = std::make_shared<RunIndex>(journal, stored);
      }
      question(*own.opened);
      return true;
    } catch (const sys::Error& error) {
      sys::log_debug(fmt::format("use the index of runs: {}", error.what()));
      own.opened.reset();
      own.is_unusable = dynamic_cast<const BadIndex*>(&error) == nullptr;
    }
  }
  own.is_unusable = true;
  return false;
}

}  // namespace runwax::receipt
