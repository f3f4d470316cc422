#include "runwax/receipt/history.hpp"

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "run_index.hpp"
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
    if (!is_full() && std::none_of(runs.begin(), runs.end(), same)) {
      runs.push_back({receipt.run, receipt.anchor.sequence});
    }
  }

  [[nodiscard]] bool is_full() const { return runs.size() > kShown; }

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

// The runs that a name may mean, from receipts that it is shown in the journal's order.
struct Search {
  void consider(const Receipt& receipt) {
    if (receipt.run.empty() || name.empty() || exact) {
      return;
    }
    if (receipt.run == name) {
      exact = {receipt.run, receipt.anchor.sequence};
      return;
    }
    const auto [container, policy, plan] = receipt.read<AnyRun>();
    const bool has_names = !is_refused_exec(receipt);
    if (has_names && (container == name || (plan && plan->label == name))) {
      whole.add(receipt);
    } else if (receipt.run.starts_with(name) || (has_names && container.starts_with(name))) {
      prefixed.add(receipt);
    }
  }

  [[nodiscard]] FoundRun only_match() const {
    if (exact) {
      return *exact;
    }
    const Matches& matches = whole.runs.empty() ? prefixed : whole;
    if (matches.runs.empty()) {
      sys::fail("no run matches {}; `runwax receipt list` shows them", sys::quoted(name));
    }
    if (matches.runs.size() > 1) {
      sys::fail("{} matches several runs ({}); give a run id", sys::quoted(name),
                matches.describe());
    }
    return matches.runs.front();
  }

  std::string_view name;
  std::optional<FoundRun> exact;
  Matches whole;
  Matches prefixed;
};

Search search_journal(const Snapshot& journal, std::string_view name) {
  Search search{name};
  ReceiptStream receipts = journal.from(0);
  for (std::optional<Receipt> one; !search.exact && (one = receipts.next_readable());) {
    search.consider(*one);
  }
  return search;
}

// Each way to match is tried only if the stronger ones have found nothing.
Search search_index(const RunIndex& index, std::string_view name) {
  const auto search_among = [&](const std::vector<Row>& rows) {
    Search search{name};
    for (auto row = rows.begin(); row != rows.end() && !search.exact && !search.whole.is_full() &&
                                  !search.prefixed.is_full();
         ++row) {
      search.consider(index.read(*row));
    }
    return search;
  };
  if (Search search = search_among(index.find(KeyKind::kRun, name)); search.exact || name.empty()) {
    return search;
  }
  if (Search search = search_among(index.find(KeyKind::kName, key_of_name(name)));
      !search.whole.runs.empty()) {
    return search;
  }
  std::vector<Row> rows = index.find(KeyKind::kRun, name, /*is_prefix=*/true);
  std::ranges::copy(index.find(KeyKind::kContainer, name, /*is_prefix=*/true),
                    std::back_inserter(rows));
  std::ranges::sort(rows, {}, &Row::sequence);
  return search_among(rows);
}

std::optional<FoundRun> find_last_in_index(const Snapshot& journal, const RunIndex& index,
                                           const std::optional<Project>& project,
                                           std::initializer_list<KeyKind> kinds) {
  std::optional<FoundRun> last;
  for (const KeyKind kind : kinds) {
    NewestFirst rows = index.runs(kind, project);
    for (auto row = rows.next(); row && (!last || row->sequence > last->first_sequence);
         row = rows.next()) {
      if (const Receipt first = index.read(*row); !first.run_previous) {
        require_run_of(project, journal, first.run);
        last = {first.run, row->sequence};
      }
    }
  }
  return last;
}

// Goes back a segment at a time, so only the receipts after that run count.
std::optional<FoundRun> find_last_in_journal(const Snapshot& journal,
                                             const std::optional<Project>& project,
                                             const std::function<bool(const Receipt&)>& is_wanted) {
  const Records records(journal.data());
  const std::vector<uint64_t> segments = journal.segments().list();
  uint64_t searched_from = std::numeric_limits<uint64_t>::max();
  for (const uint64_t segment : std::views::reverse(segments)) {
    std::vector<FoundRun> begun;
    ReceiptStream receipts = journal.from(segment);
    for (auto receipt = receipts.next_readable();
         receipt && receipt->anchor.sequence < searched_from; receipt = receipts.next_readable()) {
      if (!receipt->run.empty() && !receipt->run_previous && is_wanted(*receipt)) {
        begun.push_back({receipt->run, receipt->anchor.sequence});
      }
    }
    for (const FoundRun& run : std::views::reverse(begun)) {
      if (!project || project->has(records.of(run.id))) {
        return run;
      }
    }
    searched_from = segment;
  }
  return std::nullopt;
}

std::vector<Receipt> read_run_from_journal(const Snapshot& journal, const FoundRun& run) {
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
  return own;
}

}  // namespace

std::optional<FoundRun> find_last_run(const Snapshot& journal,
                                      const std::optional<Project>& project) {
  std::optional<FoundRun> last;
  const auto ask = [&](const RunIndex& index) {
    last = find_last_in_index(journal, index, project, {KeyKind::kStarted, KeyKind::kRefused});
  };
  return ask_index(journal, ask)
             ? last
             : find_last_in_journal(journal, project, std::not_fn(is_refused_exec));
}

std::optional<FoundRun> find_last_started(const Snapshot& journal, const Project& project) {
  std::optional<FoundRun> last;
  const auto ask = [&](const RunIndex& index) {
    last = find_last_in_index(journal, index, project, {KeyKind::kStarted});
  };
  const auto is_start = [](const Receipt& first) { return first.event == Event::kStart; };
  return ask_index(journal, ask) ? last : find_last_in_journal(journal, project, is_start);
}

std::optional<FoundRun> find_last_started_in(const Snapshot& journal,
                                             const std::string& container) {
  const auto is_its_start = [&](const Receipt& first) {
    return first.event == Event::kStart && first.read<AnyRun>().container == container;
  };
  std::optional<FoundRun> last;
  const auto ask = [&](const RunIndex& index) {
    const std::vector<Row> rows = index.find(KeyKind::kContainer, container);
    for (auto row = rows.rbegin(); row != rows.rend() && !last; ++row) {
      if (const Receipt first = index.read(*row); is_its_start(first)) {
        last = {first.run, row->sequence};
      }
    }
  };
  return ask_index(journal, ask) ? last : find_last_in_journal(journal, {}, is_its_start);
}

std::optional<FoundProject> find_project(const Snapshot& journal, const std::string& directory) {
  const Records records(journal.data());
  for (std::filesystem::path here = directory; !here.empty();
       here = here.has_relative_path() ? here.parent_path() : "") {
    const Project project{here, /*with_files=*/here == directory};
    if (auto last = records.may_name(here) ? find_last_run(journal, project) : std::nullopt) {
      return FoundProject{project, std::move(*last)};
    }
  }
  return std::nullopt;
}

FoundRun find_run(const Snapshot& journal, std::string_view name) {
  if (name == "last") {
    const auto last = find_last_run(journal);
    if (!last) {
      sys::fail("the journal holds no run yet");
    }
    return *last;
  }
  Search search;
  if (!ask_index(journal, [&](const RunIndex& index) { search = search_index(index, name); })) {
    search = search_journal(journal, name);
  }
  return search.only_match();
}

void renew_index(const site::PrivateDirectory& data) {
  try_remove_tables(data);
  ask_index(Snapshot(data), [](const RunIndex&) {});
}

std::vector<Receipt> read_run(const Snapshot& journal, const FoundRun& run) {
  std::vector<Receipt> own;
  if (!ask_index(journal, [&](const RunIndex& index) { own = index.read_run(run); })) {
    own = read_run_from_journal(journal, run);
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
