#include "runwax/messages/run_state.hpp"

#include <algorithm>

#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::messages {
namespace {

constexpr const char* kRunStateFile = "plan.json";
constexpr int kRunStateVersion = 1;

}  // namespace

void RunState::save(const state::Entry& entry) const {
  const json::Value saved = json::object({{"version", kRunStateVersion},
                                          {"config_dir", config_dir},
                                          {"data_dir", data_dir},
                                          {"run", run.to_json()},
                                          {"process_rules", process_rules.to_json()}});
  sys::replace_file(entry.fd(), kRunStateFile, json::dump(saved), 0600);
}

bool RunState::writes_to_host() const {
  const auto& grants = run.plan["grants"].items();
  return std::any_of(grants.begin(), grants.end(),
                     [](const json::Value& grant) { return grant["access"].text() == "direct"; });
}

bool RunState::allows_nesting() const {
  return sys::contains(run.plan["allow"].items(), json::Value("nested-sandbox"));
}

RunState RunState::load(const state::Entry& entry) {
  const json::Document document(sys::join_path(entry.path(), kRunStateFile),
                                sys::read_file(entry.fd(), kRunStateFile));
  const json::Node saved = document.root();
  if (saved["version"].number<int>() != kRunStateVersion) {
    saved["version"].fail("is of a later release of runwax; use that one");
  }
  return {saved["config_dir"].string(), saved["data_dir"].string(),
          receipt::Run::from_json(saved["run"]),
          plan::ProcessRules::from_json(saved["process_rules"])};
}

}  // namespace runwax::messages
