#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/receipt/history.hpp"
#include "runwax/receipt/report.hpp"

// The run that a verb's operand RUN names. For `runwax-plan`.
namespace runwax::cli {

inline constexpr const char* kRunOperandHelp =
    "a run id, a container id, a prefix of either, a label, or `last`: this project's newest";

// What `last` may mean outside every project that has runs.
enum class Elsewhere : uint8_t {
  kNewestOfAll,  // and stderr names its project
  kRefused,      // for a verb that would change that project
};

// The project that the working directory is in, if that has runs.
std::optional<receipt::FoundProject> find_project_here(const receipt::Snapshot& journal);

receipt::FoundRun choose_run(const site::PrivateDirectory& data, const receipt::Snapshot& journal,
                             std::string_view name, Elsewhere elsewhere = Elsewhere::kNewestOfAll);

struct VerifiedRun {
  [[nodiscard]] bool was_refused() const {
    return receipts.front().event == receipt::Event::kRefusal;
  }

  std::vector<receipt::Receipt> receipts;
  receipt::RunSummary summary;
};

VerifiedRun open_run(const site::Directories& directories, std::string_view name,
                     Elsewhere elsewhere = Elsewhere::kNewestOfAll);

// Here `last` passes over refused runs, if the project's run before them is still going.
VerifiedRun open_live_run(const site::Directories& directories, std::string_view name,
                          Elsewhere elsewhere = Elsewhere::kNewestOfAll);

}  // namespace runwax::cli
