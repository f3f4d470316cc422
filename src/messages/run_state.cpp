#include "runwax/messages/run_state.hpp"

#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::messages {

constexpr const char* kRunStateFile = "plan.json";

void RunState::save(const state::Entry& entry) const {
  sys::replace_file(entry.fd(), kRunStateFile, json::serialize(*this), 0600);
}

RunState RunState::load(const state::Entry& entry) {
  return json::deserialize<RunState>(sys::join_path(entry.path(), kRunStateFile),
                                     sys::read_file(entry.fd(), kRunStateFile));
}

}  // namespace runwax::messages
