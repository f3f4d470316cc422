#include <algorithm>
#include <map>
#include <ranges>

#include "run_index.hpp"
#include "runwax/receipt/listing.hpp"
#include "runwax/receipt/marker.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::receipt {
namespace {

RunPage page_from_journal(const Snapshot& journal, const RunQuery& query) {
  Listing all = list_runs(journal, RunQuery::kNoLimit);
  const Records records(journal.data());
  const std::vector<std::string> open = Marker::list(journal.data());
  RunPage page{{.whole = all.whole}};
  for (RunSummary& run : std::views::reverse(all.runs)) {
    if (run.state == "refused" || sys::parse_time(run.time) < query.since ||
        (query.project && !query.project->has(records.of(run.run)))) {
      continue;
    }
    const bool is_beyond = page.runs.size() >= query.limit;
    if (!is_beyond || sys::contains(open, run.run)) {
      run.complete(journal.data());
    }
    if (is_beyond && run.state != "running") {
      ++page.older;
    } else if (query.is_wanted(run)) {
      page.runs.push_front(std::move(run));
    }
  }
  return page;
}

// The index has followed the chain, and this is what else `list_by_chain` demands: that the present
// key signed its end, and that `prune` took whatever is missing at its beginning.
bool is_vouched_for(const Snapshot& journal, const RunIndex& index) {
  const auto& last = journal.tail().last;
  if (!last || last->next_key() != journal.public_key() ||
      !last->envelope.signed_by(journal.public_key())) {
    return false;
  }
  const std::vector<Row> beginning = index.find(KeyKind::kBeginning);
  if (beginning.empty()) {
    throw BadIndex("the index has no first receipt");
  }
  const Receipt first = index.read(beginning.front());
  if (!first.previous) {
    return true;
  }
  const std::vector<Row> prunes = index.find(KeyKind::kPrune);
  return std::any_of(prunes.rbegin(), prunes.rend(), [&](const Row& row) {
    const auto through = index.read(row).pruned_through;
    return through && prune_explains(*through, {first.anchor.sequence - 1, *first.previous});
  });
}

// Reads single runs. The index is not signed, so each is checked by itself.
class IndexedRuns {
 public:
  IndexedRuns(const Snapshot& journal, const RunIndex& index) : journal_(journal), index_(index) {
    std::vector<Receipt> rotations;
    for (const Row& row : index.find(KeyKind::kRotate)) {
      rotations.push_back(index.read(row));
    }
    keys_ = own_keys(journal, rotations);
  }

  // Each receipt holds the digest of its run's previous one, so the last signature covers them all.
  [[nodiscard]] RunSummary summarize(const Row& row) const {
    std::vector<Receipt> receipts{index_.read(row)};
    if (!ends_run(receipts.front().event)) {
      std::ranges::move(index_.read_run({receipts.front().run, row.sequence + 1}),
                        std::back_inserter(receipts));
    }
    const Receipt& last = receipts.back();
    const auto gap = std::ranges::adjacent_find(receipts, [](const auto& one, const auto& next) {
      return next.run_previous != one.anchor.digest;
    });
    if (gap != receipts.end() || !sys::contains(keys_, last.key) ||
        !last.envelope.signed_by(last.key)) {
      sys::fail("the receipts of run {} do not verify", last.run);
    }
    RunSummary run;
    for (const Receipt& receipt : receipts) {
      run.add(receipt);
    }
    run.complete(journal_.data());
    return run;
  }

  // Those of the query's project and time that began before the receipt `sequence`, newest first.
  [[nodiscard]] std::vector<RunSummary> running_before(uint64_t sequence,
                                                       const RunQuery& query) const {
    std::map<uint64_t, RunSummary, std::greater<>> running;
    for (const std::string& run_id : Marker::list(journal_.data())) {
      const std::vector<Row> rows = index_.find(KeyKind::kRun, run_id);
      if (rows.empty() || rows.front().sequence >= sequence ||
          (query.project && !query.project->has(Records(journal_.data()).of(run_id)))) {
        continue;
      }
      if (RunSummary run = summarize(rows.front());
          run.state == "running" && sys::parse_time(run.time) >= query.since) {
        running.emplace(rows.front().sequence, std::move(run));
      }
    }
    std::vector<RunSummary> runs;
    for (auto& [first, run] : running) {
      runs.push_back(std::move(run));
    }
    return runs;
  }

 private:
  const Snapshot& journal_;
  const RunIndex& index_;
  std::vector<PublicKey> keys_;
};

// Nothing if the journal must be read, to say what is wrong with it.
std::optional<RunPage> page_from_index(const Snapshot& journal, const RunIndex& index,
                                       const RunQuery& query) {
  if (!is_vouched_for(journal, index)) {
    return std::nullopt;
  }
  const IndexedRuns runs(journal, index);
  NewestFirst rows = index.runs(KeyKind::kStarted, query.project, query.since);
  RunPage page;
  uint64_t oldest = 0;
  for (std::optional<Row> row; page.runs.size() < query.limit && (row = rows.next());) {
    oldest = row->sequence;
    RunSummary run = runs.summarize(*row);
    require_run_of(query.project, journal, run.run);
    if (query.is_wanted(run)) {
      page.runs.push_front(std::move(run));
    }
  }
  page.older = rows.left();
  if (page.older == 0) {
    return page;
  }
  for (RunSummary& run : runs.running_before(oldest, query)) {
    --page.older;
    if (query.is_wanted(run)) {
      page.runs.push_front(std::move(run));
    }
  }
  return page;
}

}  // namespace

RunPage list_started_runs(const Snapshot& journal, const RunQuery& query) {
  std::optional<RunPage> page;
  // For all runs, one pass through the chain is cheaper than a signature for each.
  if (query.project || query.since != sys::Time() || query.limit != RunQuery::kNoLimit) {
    ask_index(journal,
              [&](const RunIndex& index) { page = page_from_index(journal, index, query); });
  }
  return page ? std::move(*page) : page_from_journal(journal, query);
}

}  // namespace runwax::receipt
