#include "indexer.hpp"

#include <algorithm>

#include "runwax/receipt/events.hpp"
#include "runwax/receipt/marker.hpp"
#include "runwax/receipt/saved.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/units.hpp"

namespace runwax::receipt {
namespace {

// A refusal's record is written just after its receipt.
constexpr std::chrono::hours kLatestRecord{1};

// A run of an earlier release gets its record from its change sets.
bool may_get_a_record(const site::PrivateDirectory& data, const Receipt& receipt) {
  return sys::parse_time(receipt.time) + kLatestRecord > std::chrono::system_clock::now() ||
         Marker::open(data, receipt.run) ||
         sys::try_stat(data.fd(), sys::join_path(kChangesDirectory, receipt.run));
}

std::string place_of(const Segments& segments, const Row& row) {
  return fmt::format("{}:{}", segments.path(row.segment), row.line);
}

}  // namespace

std::string key_of_name(std::string_view name) {
  const digest::Digest digest = digest::of_bytes(name);
  return {digest.bytes.begin(), digest.bytes.end()};
}

std::string scope_of_project(const std::string& directory) {
  return "=" + key_of_name(directory);
}

std::string scope_of_files_in(const std::string& directory) {
  return "/" + key_of_name(directory);
}

bool is_refused_exec(const Receipt& receipt) {
  return receipt.event == Event::kRefusal && receipt.read<Refused>().exec_in;
}

Receipt read_receipt_at(const Segments& segments, const Row& row) {
  Receipt receipt = Receipt::parse(sys::trim(segments.read_part(row.segment, row.offset, row.size)),
                                   place_of(segments, row));
  if (receipt.anchor.sequence != row.sequence) {
    throw BadIndex(receipt.place + " is not the receipt that was indexed");
  }
  return receipt;
}

Indexer::Indexer(const Snapshot& journal, std::vector<const Table*> earlier)
    : journal_(journal),
      earlier_(std::move(earlier)),
      rows_(earlier_.back()->read(earlier_.back()->all())) {
  for (const Table* table : earlier_) {
    last_ = table->coverage().last.sequence > 0 ? table->coverage().last : last_;
  }
  if (last_.sequence > 0) {
    chain_.follow(read_receipt_at(journal.segments(), last_));
  }
}

void Indexer::add(uint64_t segment, std::string_view text, size_t skipped) {
  auto number = static_cast<uint64_t>(std::ranges::count(text.substr(0, skipped), '\n'));
  for (size_t start = skipped; start < text.size();) {
    const std::string_view line = text.substr(start, text.find('\n', start) - start);
    Row row{.segment = segment,
            .offset = static_cast<uint32_t>(start),
            .size = static_cast<uint32_t>(line.size()),
            .line = ++number};
    start += line.size() + 1;
    if (line.size() > kMaxReceiptBytes) {
      sys::fail("{} is too long for a receipt", place_of(journal_.segments(), row));
    }
    if (!sys::trim(line).empty()) {
      const Receipt receipt = Receipt::parse(sys::trim(line), place_of(journal_.segments(), row));
      chain_.follow(receipt);
      row.sequence = receipt.anchor.sequence;
      row.time = std::chrono::nanoseconds(sys::parse_time(receipt.time).time_since_epoch()).count();
      if (std::exchange(last_, row).sequence == 0) {
        add_row(KeyKind::kBeginning);
      }
      add_receipt(receipt);
    }
  }
}

void Indexer::add_receipt(const Receipt& receipt) {
  if (receipt.run.empty()) {
    add_row(receipt.new_key ? KeyKind::kRotate : KeyKind::kPrune);
    return;
  }
  add_row(KeyKind::kRun, receipt.run);
  if (!is_first_of_its_run(receipt) || is_refused_exec(receipt)) {
    return;
  }
  const auto [container, policy, plan] = receipt.read<AnyRun>();
  add_row(KeyKind::kContainer, container);
  add_row(KeyKind::kName, key_of_name(container));
  if (plan && plan->label) {
    add_row(KeyKind::kName, key_of_name(*plan->label));
  }
  for (const std::string& scope : scopes_of(receipt)) {
    add_row(receipt.event == Event::kRefusal ? KeyKind::kRefused : KeyKind::kStarted, scope);
  }
}

// Among those that are kept: `prune` may have taken its start.
bool Indexer::is_first_of_its_run(const Receipt& receipt) {
  const bool is_open = ends_run(receipt.event) ? open_runs_.erase(receipt.run) > 0
                                               : !open_runs_.insert(receipt.run).second;
  const auto has_run = [&](const Table* table) {
    const Table::Range rows = table->find(KeyKind::kRun, receipt.run);
    return rows.begin < rows.end;
  };
  return !receipt.run_previous || (!is_open && std::ranges::none_of(earlier_, has_run));
}

std::vector<std::string> Indexer::scopes_of(const Receipt& receipt) const {
  std::vector<std::string> scopes{std::string(kEveryRun)};
  try {
    const std::optional<Record> record = Records(journal_.data()).find(receipt.run);
    if (!record && may_get_a_record(journal_.data(), receipt)) {
      scopes.emplace_back(kUndecided);
    }
    for (const std::string& project : record.value_or(Record()).projects) {
      scopes.push_back(scope_of_project(project));
      if (struct stat status{}; ::lstat(project.c_str(), &status) < 0 || !S_ISDIR(status.st_mode)) {
        scopes.push_back(scope_of_files_in(sys::parent_path(project)));
      }
    }
  } catch (const sys::Error&) {
    scopes.emplace_back(kUndecided);
  }
  return scopes;
}

void Indexer::add_row(KeyKind kind, std::string_view text) {
  rows_.emplace_back(last_).key = Row::key_of(kind, text);
}

Table Indexer::finish(Coverage coverage) {
  coverage.last = last_;
  return {coverage, std::move(rows_)};
}

}  // namespace runwax::receipt
