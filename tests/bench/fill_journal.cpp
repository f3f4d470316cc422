// fill-journal CONFIG_DIR DATA_DIR COUNT: signs the journal's first run again and again, until
// there are that many receipts. Each copy has its own ids, record and change sets, and the label
// job-NUMBER if the first has one. Real runs would take ten times as long.

#include <filesystem>

#include "runwax/receipt/journal.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/receipt/run.hpp"
#include "runwax/receipt/saved.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/text.hpp"

namespace runwax {
namespace {

std::vector<receipt::Receipt> read_all_receipts(const site::PrivateDirectory& data) {
  const receipt::Snapshot journal(data);
  receipt::ReceiptStream stream = journal.from(0);
  std::vector<receipt::Receipt> receipts;
  while (auto one = stream.next()) {
    receipts.push_back(std::move(*one));
  }
  return receipts;
}

json::Value own_fields(const receipt::Receipt& model) {
  constexpr std::array<std::string_view, 5> kOfTheChain{"event", "sequence", "previous", "time",
                                                        "key"};
  json::Value fields = json::object();
  for (const auto& [key, value] : model.statement.root()["predicate"].members()) {
    if (!sys::contains(kOfTheChain, key)) {
      fields.add(std::string(key), value.value());
    }
  }
  return fields;
}

void copy_files_of_run(const site::PrivateDirectory& data, const std::string& model,
                       const std::string& run) {
  const receipt::Records records(data);
  records.add(run, records.of(model));
  const auto changes = std::filesystem::path(data.path()) / receipt::kChangesDirectory;
  if (std::filesystem::exists(changes / model)) {
    std::filesystem::copy(changes / model, changes / run);
  }
}

void fill_journal(const site::Directories& directories, uint64_t count) {
  const std::vector<receipt::Receipt> models = read_all_receipts(directories.data);
  receipt::Writer journal(directories.data);
  receipt::Signer signer;
  while (!models.empty() && journal.sequence() < count) {
    const std::string run = receipt::new_run_id();
    const std::string container = digest::of_bytes(run).hex();
    auto plan = models.front().read<receipt::AcceptedRun>().plan;
    if (plan.label) {
      plan.label = fmt::format("job-{}", journal.sequence() / models.size());
    }
    copy_files_of_run(directories.data, models.front().run, run);
    json::Value previous;
    for (const receipt::Receipt& model : models) {
      json::Value fields = own_fields(model);
      fields.set("run", run);
      fields.set("container", container);
      fields.set("plan", json::encode(plan));
      fields.set("run_previous", previous);
      previous = journal.append(directories.config, signer, model.event, model.subjects(), fields)
                     .digest.text();
    }
  }
}

}  // namespace
}  // namespace runwax

int main(int argc, char** argv) {
  using namespace runwax;
  try {
    const std::vector<std::string> words(argv, argv + argc);
    fill_journal(site::Directories::reopen(words.at(1), words.at(2)),
                 sys::parse_number<uint64_t>(words.at(3)).value_or(0));
    return 0;
  } catch (const std::exception& error) {
    sys::log_error(error.what());
    return 1;
  }
}
