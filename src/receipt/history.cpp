#include "runwax/receipt/history.hpp"

#include <algorithm>
#include <ranges>

#include "runwax/receipt/events.hpp"

#include "runwax/receipt/verify.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::receipt {
namespace {

// The first few runs that match in one way.
struct Matches {
  static constexpr size_t kShown = 4;

  void add(const Receipt& receipt) {
    const auto same = [&](const FoundRun& run) { return run.id == receipt.run; };
    if (runs.size() <= kShown && std::none_of(runs.begin(), runs.end(), same)) {
      runs.push_back({receipt.run, receipt.anchor.sequence});
    }
  }

  [[nodiscard]] std::string describe() const {
    std::string text;
    for (size_t index = 0; index < runs.size(); ++index) {
      text += index == 0 ? "" : ", ";
      text += index < kShown ? runs[index].id.substr(0, kShortRunIdSize) : "and more";
    }
    return text;
  }

  std::vector<FoundRun> runs;
};

// It shares its container and label with a run, and must not take that run's names.
bool is_refused_exec(const Receipt& receipt) {
  return receipt.event == Event::kRefusal && receipt.read<Refused>().exec_in;
}

}  // namespace

// Goes back a segment at a time, so only the receipts after that run count.
std::optional<FoundRun> find_last_run(const Snapshot& journal,
                                      const std::function<bool(const std::string&)>& is_wanted) {
  const std::vector<uint64_t> segments = journal.segments().list();
  uint64_t searched_from = std::numeric_limits<uint64_t>::max();
  for (const uint64_t segment : std::views::reverse(segments)) {
    std::vector<FoundRun> begun;
    ReceiptStream receipts = journal.from(segment);
    for (auto receipt = receipts.next_readable();
         receipt && receipt->anchor.sequence < searched_from; receipt = receipts.next_readable()) {
      if (!receipt->run.empty() && !receipt->run_previous && !is_refused_exec(*receipt)) {
        begun.push_back({receipt->run, receipt->anchor.sequence});
      }
    }
    for (const FoundRun& run : std::views::reverse(begun)) {
      if (is_wanted(run.id)) {
        return run;
      }
    }
    searched_from = segment;
  }
  return std::nullopt;
}

FoundRun find_run(const Snapshot& journal, std::string_view name) {
  if (name == "last") {
    const auto last = find_last_run(journal, [](const std::string&) { return true; });
    if (!last) {
      sys::fail("the journal holds no run yet");
    }
    return *last;
  }
  Matches whole;
  Matches prefixed;
  ReceiptStream receipts = journal.from(0);
  while (const auto receipt = receipts.next_readable()) {
    if (receipt->run.empty() || name.empty()) {
      continue;
    }
    if (receipt->run == name) {
      return {receipt->run, receipt->anchor.sequence};
    }
    const auto [container, policy, plan] = receipt->read<AnyRun>();
    const bool has_names = !is_refused_exec(*receipt);
    if (has_names && (container == name || (plan && plan->label == name))) {
      whole.add(*receipt);
    } else if (receipt->run.starts_with(name) || (has_names && container.starts_with(name))) {
      prefixed.add(*receipt);
    }
  }
  const Matches& matches = whole.runs.empty() ? prefixed : whole;
  if (matches.runs.empty()) {
    sys::fail("no run matches {}; `runwax receipt list` shows them", sys::quoted(name));
  }
  if (matches.runs.size() > 1) {
    sys::fail("{} matches several runs ({}); give a run id", sys::quoted(name), matches.describe());
  }
  return matches.runs.front();
}

std::vector<Receipt> read_run(const Snapshot& journal, const FoundRun& run) {
  std::vector<Receipt> own;
  ReceiptStream receipts = journal.from(run.first_sequence);
  while (own.empty() || !ends_run(own.back().event)) {
    auto receipt = receipts.next_readable();
    if (!receipt) {
      if (receipts.met_damage()) {
        sys::fail("the end of run {} may be in a damaged line of the journal", run.id);
      }
      break;
    }
    if (receipt->run == run.id) {
      own.push_back(std::move(*receipt));
    }
  }
  if (own.empty() || own.front().run_previous) {
    sys::fail("the first receipts of run {} were pruned or are damaged; look in an earlier export",
              run.id);
  }
  return own;
}

void verify_run(const Snapshot& journal, const std::vector<Receipt>& receipts,
                const PublicKey& trusted) {
  Verifier verifier(trusted, Shape::kRun);
  for (const Receipt& receipt : receipts) {
    verifier.add(receipt);
  }
  verifier.finish(&journal);
}

void countersign(const site::Directories& directories, const Snapshot& journal,
                 std::vector<Receipt>& receipts) {
  const auto& newest = journal.tail().last;
  const auto by_retired_key = [&](const Receipt& receipt) {
    return newest && receipt.key != newest->next_key();
  };
  if (std::none_of(receipts.begin(), receipts.end(), by_retired_key)) {
    return;
  }
  Signer signer;
  const PublicKey key = present_key(directories, signer);
  verify_run(journal, receipts, key);
  for (Receipt& receipt : receipts) {
    if (Envelope& envelope = receipt.envelope;
        by_retired_key(receipt) && !envelope.signed_by(key)) {
      envelope.signatures.push_back(
          signer.sign(directories.config, key, envelope.signed_message()));
    }
  }
}

}  // namespace runwax::receipt
