#include <sched.h>

#include <atomic>
#include <future>
#include <thread>

#include "container_report.hpp"
#include "runwax/cli/plan_support.hpp"
#include "runwax/cli/runtime_verbs.hpp"
#include "runwax/state/directories.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"

namespace runwax::cli {
namespace {

// Null for a container that is gone or damaged, or whose lost run must be signed for first.
json::Value report_if_sound(const std::string& root, const std::string& id) {
  try {
    const runtime::Container container = runtime::Container::open(root, id);
    return container.supervision() == runtime::Supervision::kAbandoned
               ? json::Value()
               : container_report(container);
  } catch (const sys::Error&) {
    return {};
  }
}

// Half of the time goes to the kernel's files, so a long list is shared among the CPUs.
std::vector<json::Value> sound_reports(const std::string& root,
                                       const std::vector<std::string>& ids) {
  constexpr size_t kIdsWorthAThread = 32;
  constexpr size_t kMostThreads = 8;
  std::vector<json::Value> reports(ids.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < ids.size(); index = next++) {
      reports[index] = report_if_sound(root, ids[index]);
    }
  };
  std::vector<std::future<void>> others;
  while (others.size() + 1 < std::min<size_t>({ids.size() / kIdsWorthAThread, kMostThreads,
                                               std::thread::hardware_concurrency()})) {
    // The work is deferred if there is no thread to be had.
    others.push_back(std::async([&] {
      ::unshare(CLONE_FILES);  // a table that threads share is locked for each call
      work();
    }));
  }
  work();
  for (std::future<void>& other : others) {
    other.get();
  }
  return reports;
}

json::Value container_reports(const Globals& globals) {
  // As with runc, only the default directory may be missing.
  if (globals.state_root != state::default_state_root()) {
    sys::open_directory(AT_FDCWD, globals.state_root);
  }
  const std::vector<std::string> ids = state::list_ids(globals.state_root);
  std::vector<json::Value> sound = sound_reports(globals.state_root, ids);
  json::Value reports = json::array();
  for (size_t index = 0; index < ids.size(); ++index) {
    try {
      if (sound[index].is_null()) {
        const auto container = runtime::Container::open(globals.state_root, ids[index]);
        notice_lost_run(globals, container);
        sound[index] = container_report(container);
      }
      reports.push(std::move(sound[index]));
    } catch (const sys::Error& error) {
      if (error.code() != ENOENT) {  // ENOENT: deleted meanwhile
        sys::log_warning(fmt::format("load container {}: {}", ids[index], error.what()));
      }
    }
  }
  return reports;
}

}  // namespace

int list_verb(const Globals& globals, Arguments& arguments) {
  std::string format = "table";
  bool quiet = false;
  arguments.option("-f,--format table|json", format, "a table by default");
  arguments.flag("-q,--quiet", quiet, "print only the ids");
  arguments.parse();
  if (format != "table" && format != "json") {
    throw UsageError("invalid format option; use table or json");
  }

  const json::Value reports = container_reports(globals);
  if (format == "json" && !quiet) {
    print((reports.items().empty() ? "null" : json::dump(reports)) + "\n");  // null, as runc has it
    return 0;
  }
  std::vector<std::vector<std::string>> rows;
  if (!quiet) {
    rows.push_back({"ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"});
  }
  for (const json::Value& report : reports.items()) {
    std::vector<std::string>& row = rows.emplace_back();
    for (const char* key : {"id", "pid", "status", "bundle", "created", "owner"}) {
      row.push_back(report[key].text());
    }
    row.resize(quiet ? 1 : row.size());
  }
  print_table(rows);
  return 0;
}

}  // namespace runwax::cli
