#include "runwax/changes/removal.hpp"
#include "runwax/changes/store.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/plan_support.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/receipt/history.hpp"
#include "runwax/receipt/marker.hpp"
#include "runwax/receipt/upkeep.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/time.hpp"
#include "runwax/sys/units.hpp"
#include "runwax/views/backing.hpp"
#include "runwax/views/project_store.hpp"

namespace runwax::cli {
namespace {

// Even one that was applied may be wanted again, so it gets time without --older-than too.
constexpr std::chrono::days kChangeSetLife{30};

struct PruneReport {
  [[nodiscard]] bool removes_something() const {
    return !containers.empty() || !change_sets.removed.empty() || !stores.empty() ||
           receipts.through;
  }

  std::vector<std::string> containers;
  std::vector<std::string> unknown_containers;
  changes::PrunedChangeSets change_sets;
  std::vector<std::string> stores;  // their projects
  receipt::Pruned receipts;
  bool has_data = false;  // false on a host with only plain containers
  bool failed = false;
};

// One failure must not keep the rest from being pruned: the disk may be full.
template <typename Step>
void try_prune_step(PruneReport& report, const Step& step) {
  try {
    step();
  } catch (const sys::Error& error) {
    sys::log_error(error.what());
    report.failed = true;
  }
}

void prune_container(const Globals& globals, const std::string& id,
                     const receipt::PruneOptions& options, PruneReport& report) {
  const auto is_due = [&](const runtime::Container& container) {
    const runtime::Status status = container.status();
    if (status == runtime::Status::kUnknown) {
      report.unknown_containers.push_back(id);
    }
    return status == runtime::Status::kStopped &&
           (!options.before || container.record().created < sys::format_time(*options.before));
  };
  // Without the lock first, so as not to wait for a container that is in use.
  if (!is_due(runtime::Container::open(globals.state_root, id))) {
    return;
  }
  if (!options.dry_run) {
    runtime::Container container = runtime::Container::open_locked(globals.state_root, id);
    if (!is_due(container)) {
      return;
    }
    remove_container(globals, container);
  }
  report.containers.push_back(id);
}

void prune_containers(const Globals& globals, const receipt::PruneOptions& options,
                      PruneReport& report) {
  for (const std::string& id : state::list_ids(globals.state_root)) {
    try {
      prune_container(globals, id, options, report);
    } catch (const sys::Error& error) {
      // Otherwise its engine has deleted it meanwhile.
      if (sys::try_stat(AT_FDCWD, sys::join_path(globals.state_root, id))) {
        sys::log_error(fmt::format("prune container {}: {}", id, error.what()));
        report.failed = true;
      }
    }
  }
}

// Receipts come last: whatever else the data directory keeps for a run is found through them.
void prune_data(const Globals& globals, receipt::PruneOptions options, bool unapplied_too,
                PruneReport& report) {
  const site::Site site = site::Site::open(globals.config_dir(), globals.state_root);
  if (!options.dry_run) {
    settle_journal(site);
  }
  try_prune_step(report, [&] {
    const sys::Time before =
        options.before.value_or(std::chrono::system_clock::now() - kChangeSetLife);
    report.change_sets =
        changes::prune_change_sets(site.data, {before, unapplied_too, options.dry_run});
    report.stores = views::prune_stores(site.data, before, options.dry_run);
  });
  if (!options.dry_run) {
    try_prune_step(report, [&] { views::sweep_scratch_directories(site.data); });
  }
  const auto has_work = [&](const std::string& run_id) {
    return changes::has_change_sets(site.data, run_id) &&
           !std::ranges::binary_search(report.change_sets.removed, run_id);
  };
  // The oldest receipts go first, so the first run of a line keeps all of it.
  std::set<std::string> first_runs;
  const receipt::Records records(site.data);
  for (const std::string& run_id : records.run_ids()) {
    if (has_work(run_id) || receipt::Marker::open(site.data, run_id)) {
      first_runs.insert(records.of(run_id).first_of_line);
    }
  }
  options.needs_receipts = [&](const std::string& run_id) {
    return has_work(run_id) || first_runs.contains(run_id);
  };
  report.receipts = receipt::prune_receipts(site, options);
  if (!options.dry_run) {
    receipt::prune_records(site.data, options);
  }
  // The index names the runs that are gone, and the next verb should not have to wait for it.
  if (!options.dry_run && report.receipts.through) {
    receipt::renew_index(site.data);
  }
}

bool has_only_plain_containers(const Globals& globals) {
  return globals.given_config_dir.empty() &&
         !sys::try_stat(AT_FDCWD, sys::join_path(globals.config_dir(), site::kPolicyFile));
}

json::Value prune_report_to_json(const PruneReport& report, bool dry_run) {
  const auto& [count, through, stopped_at] = report.receipts;
  return json::object(
      {{"dry_run", dry_run},
       {"containers", json::array(report.containers)},
       {"unknown_containers", json::array(report.unknown_containers)},
       {"change_sets", json::array(report.change_sets.removed)},
       {"unapplied", json::array(report.change_sets.unapplied)},
       {"stores", json::array(report.stores)},
       {"receipts",
        json::object({{"count", count}, {"through", through ? through->text() : json::Value()}})},
       {"receipts_kept_for", stopped_at.empty() ? json::Value() : stopped_at}});
}

std::string describe_prune_report(const PruneReport& report, const receipt::PruneOptions& options) {
  const std::string_view verb = options.dry_run ? "would remove" : "removed";
  std::string text;
  for (const std::string& id : report.containers) {
    text += fmt::format("{} container {}\n", verb, sys::printable(id));
  }
  for (const std::string& id : report.unknown_containers) {
    text += fmt::format("kept container {}: its process cannot be seen from here\n",
                        sys::printable(id));
  }
  for (const std::string& run : report.change_sets.removed) {
    const bool is_transcript = std::ranges::binary_search(report.change_sets.only_transcripts, run);
    text += fmt::format("{} the {} of run {}\n", verb, is_transcript ? "transcript" : "change sets",
                        sys::printable(run));
  }
  for (const std::string& project : report.stores) {
    text += fmt::format("{} the store of {}\n", verb, sys::printable(project));
  }
  if (const size_t spared = report.change_sets.unapplied.size(); spared > 0) {
    text +=
        fmt::format("kept the changes of {} that nobody applied; --unapplied removes them too\n",
                    sys::counted(spared, "run"));
  }
  if (const receipt::Pruned& receipts = report.receipts; receipts.through) {
    text += fmt::format("{} {}, up to {}\n", verb, sys::counted(receipts.count, "receipt"),
                        receipts.through->text());
  }
  if (const std::string& run = report.receipts.stopped_at; !run.empty()) {
    text +=
        fmt::format("kept the receipts from run {} on, since its change set or transcript stays\n",
                    sys::printable(run));
  }
  if (report.removes_something() || report.failed) {
    return text;
  }
  return text +
         (options.before || !report.has_data
              ? "nothing to prune\n"
              : fmt::format("nothing to prune; the change sets and stores of the last {} days "
                            "are spared, and --older-than sets another age\n",
                            kChangeSetLife.count()));
}

}  // namespace

int prune_verb(const Globals& globals, Arguments& arguments) {
  std::optional<std::string> older_than;
  receipt::PruneOptions options;
  bool unapplied_too = false;
  bool as_json = false;
  arguments.option("--older-than DURATION", older_than,
                   "spare what is newer than this, such as 30d");
  arguments.flag("--unapplied", unapplied_too, "also remove change sets that were never applied");
  arguments.flag("--dry-run", options.dry_run, "only say what would go");
  arguments.flag("--json", as_json, "print JSON");
  arguments.example("See what would go", "runwax prune --dry-run");
  arguments.example("Keep the last 30 days", "runwax prune --older-than 30d");
  arguments.parse();
  if (older_than) {
    options.before = time_ago("--older-than", *older_than);
  }

  PruneReport report;
  try_prune_step(report, [&] { prune_containers(globals, options, report); });
  report.has_data = !has_only_plain_containers(globals);
  if (report.has_data) {
    try_prune_step(report, [&] { prune_data(globals, options, unapplied_too, report); });
  }
  print(as_json ? json::pretty(json::printable(prune_report_to_json(report, options.dry_run)))
                : describe_prune_report(report, options));
  return report.failed ? 1 : 0;
}

}  // namespace runwax::cli
