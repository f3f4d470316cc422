#include "runwax/evidence/disclosure.hpp"

#include "runwax/changes/transcript_file.hpp"
#include "runwax/git/program.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/sys/temporary.hpp"

namespace runwax::evidence {

std::string Disclosable::file_name() const {
  return run + std::string(is_task ? kTaskSuffix : kTranscriptSuffix);
}

sys::Fd Disclosable::open_on_host(const site::PrivateDirectory& data) const {
  if (!is_task) {
    return changes::open_transcript(data, run);
  }
  const git::Words words = receipt::Records(data).of(run).arguments;
  return words.empty() ? sys::Fd() : sys::make_memory_file(git::as_records(words));
}

std::vector<Disclosable> list_disclosable(const std::string& run, const receipt::StartedRun& said) {
  std::vector<Disclosable> all{{run, /*is_task=*/true, said.process.command}};
  if (said.exit && said.exit->transcript) {
    all.push_back({run, /*is_task=*/false, said.exit->transcript->digest});
  }
  return all;
}

}  // namespace runwax::evidence
