#include "runwax/cli/chosen_run.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/receipt/history.hpp"
#include "runwax/receipt/line.hpp"
#include "runwax/sys/log.hpp"

namespace runwax::cli {
namespace {

struct Page {
  uint64_t first = 0;
  uint64_t limit = 0;
};

int export_journal(const receipt::Snapshot& journal, const Page& page) {
  receipt::ReceiptStream receipts = journal.from(page.first);
  for (uint64_t count = 0; count < page.limit; ++count) {
    const auto next = receipts.next_readable();
    if (!next) {
      break;
    }
    print(next->envelope.line() + "\n");
  }
  return receipts.met_damage() ? 1 : 0;
}

int export_run(const site::Site& site, const receipt::Snapshot& journal, const std::string& name,
               const Page& page) {
  auto receipts = receipt::read_run(journal, choose_run(site.data, journal, name));
  try {
    receipts = receipt::with_earlier_runs(journal, receipts);
  } catch (const sys::Error& error) {
    sys::log_warning(fmt::format("the export lacks a part of the line: {}", error.what()));
  }
  try {
    receipt::countersign(site, journal, receipts);
  } catch (const sys::Error& error) {
    sys::log_warning(
        fmt::format("a retired key signed this run, and the present one cannot: {}", error.what()));
  }
  uint64_t count = 0;
  for (const receipt::Receipt& one : receipts) {
    if (one.anchor.sequence >= page.first && count++ < page.limit) {
      print(one.envelope.line() + "\n");
    }
  }
  return 0;
}

}  // namespace

int receipt_export_verb(const Globals& globals, Arguments& arguments) {
  std::optional<std::string> name;
  std::optional<std::string> since;
  std::optional<int64_t> limit;
  bool as_json = false;
  arguments.optional_operand("RUN", name, kRunOperandHelp);
  arguments.option("--since ANCHOR", since, "begin after the receipt that this anchor names");
  arguments.option("-n,--limit", limit, "stop after this many receipts");
  arguments.flag("--json", as_json, "changes nothing: each line is JSON");
  arguments.describe(
      "A run comes with those that it continues. Without RUN, it prints the whole journal.");
  arguments.example("One run, for the gate", "runwax receipt export last > run.jsonl");
  arguments.parse();
  const auto anchor = since ? std::optional(parse_anchor(*since)) : std::nullopt;
  const Page page{anchor ? anchor->sequence + 1 : 0, parse_limit(limit)};

  const site::Site site = open_settled_site(globals);
  const receipt::Snapshot journal(site.data);
  if (anchor) {
    journal.require(*anchor);
  }
  return name ? export_run(site, journal, *name, page) : export_journal(journal, page);
}

}  // namespace runwax::cli
