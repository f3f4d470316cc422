#include "runwax/receipt/listing.hpp"

#include <map>
#include <ranges>

#include "runwax/receipt/verify.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::receipt {
namespace {

class NewestRuns {
 public:
  explicit NewestRuns(uint64_t limit) : limit_(limit) {}

  void add(const Receipt& receipt) {
    if (receipt.run.empty()) {
      return;
    }
    const auto [entry, is_new] = open_.try_emplace(receipt.run, dropped_ + runs_.size());
    if (is_new) {
      runs_.emplace_back();
    }
    if (entry->second >= dropped_) {
      runs_[entry->second - dropped_].add(receipt);
    }
    if (ends_run(receipt.event)) {
      open_.erase(entry);
    }
    if (runs_.size() > limit_) {
      runs_.pop_front();
      ++dropped_;
    }
  }

  std::deque<RunSummary> take() { return std::move(runs_); }

 private:
  uint64_t limit_;
  uint64_t dropped_ = 0;
  std::deque<RunSummary> runs_;
  std::map<std::string, uint64_t> open_;  // to each one's number among all runs
};

// Each receipt holds the digest of the one before, so the last one's signature covers an unbroken
// chain. That is several times quicker than checking them all. Nothing if it does not hold.
std::optional<Listing> list_by_chain(const Snapshot& journal, uint64_t limit) {
  NewestRuns runs(limit);
  std::optional<Receipt> last;
  try {
    Verifier chain(journal.public_key(), Shape::kChain);
    ReceiptStream receipts = journal.from(0);
    while (auto receipt = receipts.next()) {
      chain.follow(*receipt);
      runs.add(*receipt);
      last = std::move(receipt);
    }
    chain.finish();
  } catch (const sys::Error&) {
    return std::nullopt;
  }
  if (last && !last->envelope.signed_by(journal.public_key())) {
    return std::nullopt;
  }
  return Listing{runs.take()};
}

std::vector<Receipt> read_rotations(const Snapshot& journal) {
  std::vector<Receipt> rotations;
  ReceiptStream receipts = journal.from(0);
  for (bool more = true; more;) {
    try {
      auto receipt = receipts.next();
      more = receipt.has_value();
      if (receipt && receipt->new_key) {
        rotations.push_back(std::move(*receipt));
      }
    } catch (const sys::Error&) {
      continue;  // the listing warns of it
    }
  }
  return rotations;
}

Listing list_by_signatures(const Snapshot& journal, uint64_t limit) {
  const std::vector<PublicKey> keys = own_keys(journal, read_rotations(journal));
  NewestRuns runs(limit);
  std::optional<uint64_t> expected;
  ReceiptStream receipts = journal.from(0);
  while (const auto receipt = receipts.next_readable()) {
    if (!sys::contains(keys, receipt->key) || !receipt->envelope.signed_by(receipt->key)) {
      sys::log_warning(fmt::format(
          "{}: the signature is not this host's: the receipt was changed, and is left out",
          receipt->place));
    } else if (!expected || receipt->anchor.sequence >= *expected) {
      runs.add(*receipt);
      expected = receipt->anchor.sequence + 1;
    }
  }
  return {runs.take(), /*whole=*/false};
}

}  // namespace

std::vector<PublicKey> own_keys(const Snapshot& journal, const std::vector<Receipt>& rotations) {
  std::vector<PublicKey> keys{journal.public_key()};
  for (const Receipt& rotation : std::views::reverse(rotations)) {
    if (rotation.envelope.signed_by(keys.back())) {
      keys.push_back(rotation.key);
    }
  }
  return keys;
}

Listing list_runs(const Snapshot& journal, uint64_t limit) {
  auto listing = list_by_chain(journal, limit);
  return listing ? std::move(*listing) : list_by_signatures(journal, limit);
}

}  // namespace runwax::receipt
