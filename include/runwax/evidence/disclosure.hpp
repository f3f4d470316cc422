#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runwax/receipt/events.hpp"
#include "runwax/site/directories.hpp"

// The files of a run of which its receipts have only the digest, and which `--disclose` shows. For
// `branch` and the gate.
namespace runwax::evidence {

// In the evidence, each follows the id of its run.
inline constexpr std::string_view kTaskSuffix = ".task";
inline constexpr std::string_view kTranscriptSuffix = ".transcript.zst";

struct Disclosure {
  bool task = false;
  bool transcript = false;
};

struct Disclosable {
  [[nodiscard]] std::string_view what() const { return is_task ? "task" : "transcript"; }
  [[nodiscard]] std::string file_name() const;
  [[nodiscard]] bool is_in(const Disclosure& asked) const {
    return is_task ? asked.task : asked.transcript;
  }
  // Not yet held against `signed_as`. Empty if this host does not have it.
  [[nodiscard]] sys::Fd open_on_host(const site::PrivateDirectory& data) const;

  std::string run;
  bool is_task = false;
  digest::Digest signed_as;
};

// The task, and then the transcript if one was signed.
std::vector<Disclosable> list_disclosable(const std::string& run, const receipt::StartedRun& said);

}  // namespace runwax::evidence
