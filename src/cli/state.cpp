#include <map>
#include <mutex>

#include "container_report.hpp"
#include "runwax/cli/plan_support.hpp"
#include "runwax/cli/runtime_verbs.hpp"
#include "runwax/state/users.hpp"

namespace runwax::cli {
namespace {

// Remembered, because a look-up may start a program and `list` asks for each container.
const std::string& owner_name(uid_t uid) {
  static std::map<uid_t, std::string> names;
  static std::mutex turn;
  const std::scoped_lock lock(turn);
  const auto [place, is_new] = names.try_emplace(uid);
  if (is_new) {
    const auto owner = state::find_host_user(uid);
    place->second = owner ? owner->name : fmt::format("#{}", uid);
  }
  return place->second;
}

}  // namespace

json::Value container_report(const runtime::Container& container) {
  const state::Record& record = container.record();
  const runtime::Status status = container.status();
  json::Value report = json::object(
      {{"ociVersion", record.oci_version.empty() ? spec::kOciVersion : record.oci_version},
       {"id", container.id()},
       {"pid", status == runtime::Status::kStopped ? 0 : container.pid()},
       {"status", runtime::status_name(status)},
       {"bundle", record.bundle},
       {"rootfs", record.rootfs},
       {"created", record.created}});
  if (!record.annotations.empty()) {
    report.add("annotations", container.oci_state(status, 0)["annotations"]);
  }
  report.add("owner", owner_name(record.owner));
  return report;
}

int state_verb(const Globals& globals, Arguments& arguments) {
  std::string id;
  arguments.operand("ID", id, "a container");
  arguments.parse();

  const runtime::Container container = runtime::Container::open(globals.state_root, id);
  notice_lost_run(globals, container);
  print(json::pretty(container_report(container)));
  return 0;
}

}  // namespace runwax::cli
