#include <algorithm>
#include <filesystem>

#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/receipt/history.hpp"
#include "runwax/receipt/listing.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cli {
namespace {

constexpr size_t kTaskWidth = 50;

// The nearest directory at or above the working one that has runs. Empty if there is none.
std::string find_project(const receipt::Records& records) {
  std::error_code removed;
  std::filesystem::path here = std::filesystem::current_path(removed);
  while (!here.empty() && !records.may_name(here)) {
    here = here.has_relative_path() ? here.parent_path() : "";
  }
  return here;
}

std::string_view state_of(const receipt::RunSummary& run) {
  if (run.state == "running") {
    return "running";
  }
  if (run.dropped) {
    return "dropped";
  }
  const bool is_taken = std::ranges::all_of(run.changes, [&](const receipt::ChangeSummary& set) {
    return (set.files == 0 && !set.history.commits) || sys::contains(run.applied, set.alias);
  });
  return is_taken && !run.applied.empty() ? "applied" : "new";
}

uint64_t count_changed(const receipt::RunSummary& run) {
  uint64_t files = 0;
  for (const receipt::ChangeSummary& set : run.changes) {
    files += set.files;
  }
  return files;
}

// In its largest unit.
std::string age_of(const receipt::RunSummary& run) {
  using namespace std::chrono_literals;
  const auto age = std::chrono::system_clock::now() - sys::parse_time(run.time);
  for (const auto& [unit, letter] :
       {std::pair<std::chrono::seconds, char>{24h, 'd'}, {1h, 'h'}, {1min, 'm'}}) {
    if (age >= unit) {
      return fmt::format("{}{}", age / unit, letter);
    }
  }
  return fmt::format("{}s", std::max<int64_t>(age / 1s, 0));
}

void print_runs(const std::deque<receipt::RunSummary>& runs, bool with_projects) {
  std::vector<std::vector<std::string>> rows{
      {"RUN", "AGE", "STATE", "FILES", "OUTCOME", "PROJECT", "TASK"}};
  for (const receipt::RunSummary& run : runs) {
    rows.push_back({run.run.substr(0, receipt::kShortRunIdSize), age_of(run),
                    std::string(state_of(run)), std::to_string(count_changed(run)), run.result(),
                    run.project.empty() ? "-" : run.project,
                    receipt::short_task(run.task, kTaskWidth)});
  }
  for (std::vector<std::string>& row : rows) {
    if (!with_projects) {
      row.erase(row.end() - 2);
    }
  }
  print_table(rows);
}

json::Value runs_to_json(const std::deque<receipt::RunSummary>& runs) {
  json::Value list = json::array();
  for (const receipt::RunSummary& run : runs) {
    json::Value one = run.identity();
    one.add("state", state_of(run));
    one.add("time", run.time);
    one.add("result", run.result());
    one.add("outcome", json::encode(run.outcome));
    one.add("files", count_changed(run));
    list.push(std::move(one));
  }
  return list;
}

}  // namespace

int runs_verb(const Globals& globals, Arguments& arguments) {
  bool all = false;
  std::optional<std::string> since;
  bool as_json = false;
  arguments.flag("--all", all, "those of every project");
  arguments.option("--since DURATION", since, "only those that began within this time, such as 2d");
  arguments.flag("--json", as_json, "print JSON");
  arguments.describe("One line a run, oldest first. Outside every project it lists all runs.");
  arguments.example("What did agents do here this week?", "runwax runs --since 7d");
  arguments.parse();
  const sys::Time earliest = since ? time_ago("--since", *since) : sys::Time();

  const site::Site site = open_settled_site(globals);
  const receipt::Records records(site.data);
  const std::string project = all ? "" : find_project(records);
  auto [runs, whole] = receipt::list_runs(receipt::Snapshot(site), UINT64_MAX);
  std::erase_if(runs, [&](const receipt::RunSummary& run) {
    if (run.state == "refused" || sys::parse_time(run.time) < earliest) {
      return true;
    }
    const receipt::Record record = project.empty() ? receipt::Record() : records.of(run.run);
    return !project.empty() && !sys::contains(record.projects, project) &&
           !sys::contains(record.holders_of_files(), project);
  });
  for (receipt::RunSummary& run : runs) {
    run.complete(site.data);
  }
  if (as_json) {
    print_json(runs_to_json(runs));
  } else {
    print_runs(runs, project.empty());
  }
  if (!whole) {
    sys::fail(
        "the journal does not verify, so this list is not whole; see `runwax receipt verify`");
  }
  return 0;
}

}  // namespace runwax::cli
