#include "runwax/receipt/line.hpp"

#include <algorithm>

#include "runwax/receipt/history.hpp"

namespace runwax::receipt {

std::optional<Continues> continues_of(const Receipt& first) {
  return first.event == Event::kStart ? first.read<Surroundings>().continues : std::nullopt;
}

std::vector<Receipt> with_earlier_runs(const Snapshot& journal, std::vector<Receipt> receipts) {
  std::ranges::reverse(receipts);
  while (const auto link = continues_of(receipts.back())) {
    const std::string context =
        fmt::format("run {:.12} continues run {:.12}", receipts.back().run, link->run);
    std::vector<Receipt> earlier =
        sys::with_context(context, [&] { return read_run(journal, find_run(journal, link->run)); });
    if (earlier.back().anchor != link->receipt ||
        link->receipt.sequence >= receipts.back().anchor.sequence) {
      sys::fail("{}, whose last receipt is not the one that it names", context);
    }
    std::move(earlier.rbegin(), earlier.rend(), std::back_inserter(receipts));
  }
  std::ranges::reverse(receipts);
  return receipts;
}

std::vector<std::span<const Receipt>> split_into_runs(std::span<const Receipt> line) {
  std::vector<std::span<const Receipt>> runs;
  while (!line.empty()) {
    const auto next = std::ranges::find_if(
        line, [&](const Receipt& receipt) { return receipt.run != line.front().run; });
    runs.emplace_back(line.begin(), next);
    line = line.subspan(runs.back().size());
  }
  return runs;
}

}  // namespace runwax::receipt
