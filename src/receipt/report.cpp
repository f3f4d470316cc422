#include "runwax/receipt/report.hpp"

#include <algorithm>

#include "report_page.hpp"
#include "runwax/policy/limits.hpp"
#include "runwax/policy/trust_variables.hpp"
#include "runwax/receipt/phrases.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/units.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::receipt {
namespace {

using policy::Access;

constexpr size_t kLongestTaskShown = 2000;  // --json has the rest

std::string describe_program(const Executable& executable) {
  const auto file = [](const File& one) {
    return fmt::format("{} ({})", one.path, short_digest(one.digest));
  };
  return (executable.script ? file(*executable.script) + ", run by " : "") +
         file(executable.program);
}

void add_identity(Page& page, const RunSummary& summary, const AnyRun& keys) {
  page.heading(fmt::format("Run {}: {}", summary.run, summary.result()));
  page.row("why", summary.reason ? summary.reason->message : "");
  page.row("AMENDED", summary.amendments.describe());
  page.row("continues", summary.continues);
  page.row("project", summary.project);
  page.row("task", short_task(summary.shown_task(), kLongestTaskShown));
  page.row("agent", summary.agent);
  page.row("applied", joined(summary.applied));
  page.row("time", short_time(summary.time) + " UTC");
  page.detail("container", summary.container);
  page.row("label", summary.label);
  const auto digest = json::or_default(keys.plan).digest;
  page.detail("plan", sys::trim(summary.template_name + " " + (digest ? digest->text() : "")));
  if (const auto& policy = keys.policy) {
    page.detail("policy", fmt::format("revision {} ({})",
                                      policy->revision ? std::to_string(*policy->revision) : "none",
                                      short_digest(policy->digest)));
  }
}

std::string describe_user(const User& user) {
  return fmt::format("{}:{}{}", user.uid, user.gid, user.host_root ? ", the host's root" : "");
}

void add_workload(Page& page, const StartedRun& run) {
  const auto& [claimed, measured] = run.surroundings.image;
  page.row("image", fmt::format("{} ({})", claimed.value_or("unnamed"),
                                measured ? short_digest(*measured) : "not measured"));
  page.row("",
           run.exit && run.exit->image_changed ? "CHANGED from outside after it was measured" : "");
  page.detail("program", describe_program(run.process.executable));
  page.detail("process", run.exit && run.exit->process ? run.exit->process->text() : "");
  page.detail("user", describe_user(run.process.user));
}

// The user is named only if it is not the workload's.
void add_execs(Page& page, const std::vector<Receipt>& receipts, const User& workload) {
  Names in_order;
  std::map<std::string, uint64_t> times;
  for (const Receipt& receipt : receipts) {
    if (receipt.event == Event::kExec) {
      const auto exec = receipt.read<Exec>();
      const std::string program = describe_program(exec.executable) +
                                  (exec.user == workload ? "" : " as " + describe_user(exec.user));
      if (++times[program] == 1) {
        in_order.push_back(program);
      }
    }
  }
  for (const std::string& program : in_order) {
    page.row("exec", fmt::format("{}, {}", program, sys::counted(times[program], "time")));
  }
}

std::string describe_view(const View& view) {
  std::string text = fmt::format("{} ({}): ", view.alias, policy::access_name(view.access));
  text += policy::is_copy(view.access) ? "a copy of " + about_size(view.bytes.value_or(0))
                                       : "the host's own files, unmeasured";
  text += view.hide.empty() ? "" : ", hiding " + joined(view.hide);
  return view.generation ? fmt::format("{}, enrolment {}", text, *view.generation) : text;
}

// A start receipt from before there was a broker names no holder.
void add_secrets(Page& page, const StartedRun& run) {
  const auto holders = json::or_default(run.surroundings.secrets);
  for (const auto& [name, secret] : run.keys.plan.permissions.secrets) {
    const auto holder = std::ranges::find(holders, name, &HeldSecret::name);
    if (holder != holders.end() && holder->held_by == Holder::kBroker) {
      page.row("placeholder", fmt::format("{}: the value was held by the broker, for {}", name,
                                          joined(json::or_default(secret.for_))));
    } else {
      page.row("secret", name + ": held by the workload");
    }
  }
}

std::string describe_variables(Names passed) {
  const Names for_trust =
      sys::words(fmt::format("{} {}", policy::kBundleVariables, policy::kExtraRootVariables));
  if (!std::ranges::all_of(for_trust,
                           [&](const auto& one) { return sys::contains(passed, one); })) {
    return passed.empty() ? "none" : joined(passed);
  }
  std::erase_if(passed, [&](const std::string& one) { return sys::contains(for_trust, one); });
  return fmt::format("{}{}{} that name CA files", joined(passed), passed.empty() ? "" : ", and ",
                     for_trust.size());
}

void add_readable(Page& page, const StartedRun& run) {
  page.heading("Could read");
  page.detail("/", "the image");
  for (const View& view : run.surroundings.grants) {
    page.row(view.target, describe_view(view));
    page.detail("", view.digest ? view.digest->text() : "");
    page.row("", view.continued ? "with the work of the runs that it continues, which began with " +
                                      view.continued->input.text()
                                : "");
    page.row("", view.continued && view.continued->ignored_changed
                     ? "with ignored files of the host's that have changed since"
                     : "");
    if (const auto& base = view.selected.git) {
      page.row("", fmt::format("commit {}{}", base->commit.value_or("none"),
                               base->dirty ? ", with uncommitted changes" : ""));
      page.row("", base->error.value_or(""));
    }
    const std::string borrowed = joined(json::or_default(view.selected.borrowed));
    page.row("", borrowed.empty() ? "" : "borrowed from the host, and not measured: " + borrowed);
  }
  const auto& link = run.surroundings.continues;
  page.row("$HOME", link && link->kept
                        ? fmt::format("what the run before kept ({})", short_digest(*link->kept))
                        : "");
  const std::string caches = joined(json::or_default(run.surroundings.caches));
  page.row("$HOME", caches.empty() ? "" : "caches of the project, not measured: " + caches);
  add_secrets(page, run);
  const auto& [passed, dropped] = run.process.env;
  page.detail("variables",
              describe_variables(passed) +
                  (dropped.empty() ? "" : fmt::format(" ({} dropped)", dropped.size())));
  page.detail("withheld", joined(run.surroundings.withheld));
}

void add_changes(Page& page, const StartedRun& run) {
  for (const ChangeSummary& set : run.changes) {
    page.row("changed", fmt::format("{} in {} ({})", sys::counted(set.files, "file"), set.alias,
                                    short_digest(set.digest)));
    page.row("", set.incomplete ? "INCOMPLETE: saved before the run's end" : "");
    page.row("OMITTED", set.omitted == 0 ? ""
                                         : fmt::format("{} that the patch lacks; see `runwax diff`",
                                                       sys::counted(set.omitted, "change")));
    page.row("HAS SECRET", joined(set.secrets));
    if (const auto& commits = set.history.commits) {
      page.row("committed", fmt::format("{} in {} ({})", sys::counted(commits->count, "commit"),
                                        set.alias, short_digest(commits->digest)));
      page.row("HAS SECRET", joined(commits->secrets));
    }
    page.row("GIT FAILED", set.history.git_error.value_or(""));
  }
}

void add_writable(Page& page, const StartedRun& run) {
  page.heading("Could write");
  bool reaches_host = false;
  for (const View& view : run.surroundings.grants) {
    if (view.access == Access::kDirect) {
      page.row(view.target, "the host's own files, at once");
      const std::string spared = joined(json::or_default(view.read_only));
      page.row("", spared.empty() ? "" : "but not " + spared);
    } else if (view.access == Access::kRetain) {
      page.detail(view.target, "its copy; the changes are kept for `runwax diff`");
    } else if (view.access == Access::kScratch) {
      page.detail(view.target, "its copy, gone at exit");
    } else if (view.access == Access::kRead) {
      page.row(view.target, "no file, but any socket or FIFO that the host keeps there");
    }
    reaches_host = reaches_host || !policy::is_copy(view.access);
  }
  for (const std::string& allowed : run.keys.plan.permissions.allow) {
    if (allowed.starts_with("device:")) {
      page.row("the host", allowed);
      reaches_host = true;
    }
  }
  if (!achieved(run, "rootfs")) {
    page.row("/", "NOT PROTECTED");
    reaches_host = true;
  } else if (run.surroundings.rootfs == policy::RootfsMode::kScratch) {
    page.detail("/", "a private layer over the image, gone at exit");
  }
  const std::string kept = joined(json::or_default(run.keys.plan.permissions.keep));
  const std::string caches = joined(json::or_default(run.surroundings.caches));
  page.detail("$HOME", kept.empty() ? "" : "kept for a run that continues it: " + kept);
  page.detail("$HOME", caches.empty() ? "" : "cached for the project's later runs: " + caches);
  page.detail("gone at exit", joined(run.surroundings.private_) +
                                  (kept.empty() && caches.empty() ? "" : ", but for those"));
  if (!reaches_host && achieved(run, "mount_namespace") && achieved(run, "views")) {
    page.detail("the host", "no file");
  }
  add_changes(page, run);
}

std::string describe_limit(const policy::LimitRow& row, uint64_t limit, const StartedRun& run,
                           const Amendments& amendments) {
  std::string text;
  if (const auto extended = row.name == "wall" ? amendments.wall_limit() : std::nullopt) {
    text += sys::format_duration(*extended) + ", AMENDED from ";
  }
  text += about_amount(row, limit);
  text += achieved(run, row.control()) ? "" : ", NOT ENFORCED";
  if (const auto lowered = run.exit ? run.exit->lowered[row] : std::nullopt) {
    text += ", lowered by the engine to " + about_amount(row, *lowered);
  }
  return text;
}

void add_usage(Page& page, const StartedRun& run, const RunSummary& summary) {
  page.heading(run.exit ? "Used" : "Could use");
  const Exit exit = json::or_default(run.exit);
  for (const policy::LimitRow& row : policy::kLimits) {
    auto used = exit.usage[row];
    std::string text;
    if (row.name == "tokens" && summary.tally) {
      used = summary.tally->tokens;
      text = summary.tally->is_complete() ? "" : "at least ";
    }
    text += used ? about_amount(row, *used) : "";
    if (const auto limit = run.keys.plan.permissions.limits[row]) {
      text += (used ? " of " : "limit ") + describe_limit(row, *limit, run, summary.amendments);
    } else if (used) {
      text += ", no limit";
    }
    const bool is_hit = sys::contains(exit.outcome.limits_hit, row.name);
    if (is_hit || (run.keys.plan.permissions.limits[row] && !achieved(run, row.control()))) {
      page.row(row.name, is_hit ? text + ", HIT" : text);
    } else {
      page.detail(row.name, text);
    }
  }
}

void add_controls(Page& page, const StartedRun& run) {
  page.heading("Controls");
  Names observed;
  Names reported;
  Names missing;
  for (const auto& [name, control] : run.process.controls) {
    Names& shown = control.evidence == Evidence::kObserved ? observed : reported;
    (control.achieved ? shown : missing).push_back(name);
  }
  page.row("MISSING", joined(missing));
  page.row("GAVE UP", joined(run.surroundings.given_up));
  page.detail("observed", joined(observed));
  page.detail("reported", joined(reported));
  page.detail("capabilities", joined(run.process.capabilities));
  Names allowed = run.keys.plan.permissions.allow;
  std::ranges::replace(allowed, std::string("publish"),
                       std::string("publish (the host may be given ports of the run)"));
  page.row("allowed", joined(allowed));
}

void add_reach_and_use(Page& page, const StartedRun& run, const RunSummary& summary) {
  add_models(page, run, summary.tally);
  add_readable(page, run);
  add_writable(page, run);
  add_reachable(page, run, summary.amendments);
  add_usage(page, run, summary);
  add_controls(page, run);
}

}  // namespace

std::vector<Topic> facts_of_run(const RunSummary& summary, const Receipt& start,
                                const StartedRun& run) {
  Page page;
  add_identity(page, summary, start.read<AnyRun>());
  add_workload(page, run);
  add_reach_and_use(page, run, summary);
  return page.topics();
}

std::string describe_run(const RunSummary& summary, const std::vector<Receipt>& receipts) {
  Page page;
  add_identity(page, summary, receipts.front().read<AnyRun>());
  if (receipts.front().event == Event::kStart) {
    const StartedRun run = StartedRun::read(receipts.front(), receipts.back());
    add_workload(page, run);
    add_execs(page, receipts, run.process.user);
    add_reach_and_use(page, run, summary);
  }
  page.heading(fmt::format("Verified {}, up to {}", sys::counted(receipts.size(), "receipt"),
                           receipts.back().anchor.text()));
  return page.text();
}

}  // namespace runwax::receipt
