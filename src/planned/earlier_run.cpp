#include "earlier_run.hpp"

#include <algorithm>
#include <ranges>

#include "project.hpp"
#include "runwax/changes/lasting_home.hpp"
#include "runwax/receipt/history.hpp"
#include "runwax/receipt/line.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/receipt/run.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::planned {
namespace {

using receipt::Receipt;
using Names = std::vector<std::string>;

Names retained_in(const plan::Permissions& permissions) {
  Names aliases;
  for (const auto& [alias, grant] : permissions.grants) {
    if (grant.access == policy::Access::kRetain) {
      aliases.push_back(alias);
    }
  }
  return aliases;
}

// The files and the conversation may hold anything that the line has read. Otherwise a template
// with secrets and no egress could hand them to one with egress and no secrets.
void require_offered(const plan::Permissions& earlier, const plan::AcceptedPlan& plan) {
  const auto require = [&](std::string_view kind, const std::string& name, const Names& offered) {
    if (!sys::contains(offered, name)) {
      sys::fail("its line has had the {} {}, which template {} does not offer", kind,
                sys::quoted(name), sys::quoted(plan.template_name));
    }
  };
  for (const auto& [alias, grant] : earlier.grants) {
    require("path", grant.under.value_or(alias), plan.offered_paths);
  }
  for (const auto& [name, secret] : earlier.secrets) {
    require("secret", name, plan.offered_secrets);
  }
}

// The first input comes back whole, so it must be what the policy would show today.
void require_same_views(const plan::Permissions& earlier, const plan::Permissions& own) {
  if (retained_in(earlier) != retained_in(own)) {
    sys::fail("it retained {}, and this plan retains {}", sys::listed(retained_in(earlier)),
              sys::listed(retained_in(own)));
  }
  const auto choice = [](const plan::GrantDescription& grant) {
    return std::tuple(grant.hide, grant.skip_ignored.value_or(true),
                      json::or_default(grant.borrow));
  };
  for (const std::string& alias : retained_in(own)) {
    if (choice(earlier.grants.at(alias)) != choice(own.grants.at(alias))) {
      sys::fail(R"(the "hide", "skip_ignored" or "borrow" of path {} have changed since)",
                sys::quoted(alias));
    }
  }
}

void require_ended(const Receipt& last, const receipt::Record& record, const Names& projects) {
  if (last.event == receipt::Event::kRefusal) {
    sys::fail("it was refused, and never started");
  }
  if (record.projects != projects) {
    sys::fail("it is of another project, {}", sys::listed(record.projects));
  }
  if (!receipt::ends_run(last.event)) {
    sys::fail("it is still going");
  }
  if (record.dropped) {
    sys::fail("it was dropped");
  }
}

changes::EarlierView open_view(const site::PrivateDirectory& data,
                               const std::vector<Receipt>& receipts, const std::string& alias) {
  changes::EarlierView view{changes::open_change_set(data, receipts, alias)};
  const changes::Claim& claim = view.set.claim;
  // The next run may not have that secret, and so could not keep its value out of a patch.
  for (const Names& secrets : {claim.secrets, json::or_default(claim.history.commits).secrets}) {
    if (!secrets.empty()) {
      sys::fail("its changes hold the value of secret {}", sys::join(secrets, ", "));
    }
  }
  view.bundle = changes::open_bundle(data, view.set);
  view.input = changes::open_input(data, view.set);
  if (!view.input) {
    sys::fail("its input was not stored: an earlier release made it, or the disk was full");
  }
  return view;
}

void note_gaps(const changes::EarlierRun& earlier, const receipt::StartedRun& said, Names& notes) {
  const auto note = [&](bool is_so, std::string_view words) {
    if (is_so) {
      notes.push_back(fmt::format("of run {:.12}, {}", earlier.link.run, words));
    }
  };
  for (const auto& [alias, view] : earlier.views) {
    const changes::Claim& claim = view.set.claim;
    note(claim.incomplete, "this run has the changes that were saved last");
    note(claim.omitted > 0, "this run lacks the " + sys::counted(claim.omitted, "change") +
                                " that its patch could not carry");
    note(claim.history.git_error.has_value(), "this run may lack the last commits");
  }
  const uint64_t omitted = said.exit && said.exit->kept ? said.exit->kept->omitted : 0;
  note(omitted > 0, "this run lacks " + sys::counted(omitted, "kept file"));
}

changes::EarlierRun open_earlier_run(const site::Site& site, const receipt::Snapshot& journal,
                                     const plan::AcceptedPlan& plan, const receipt::FoundRun& found,
                                     Names& notes) {
  changes::EarlierRun earlier{.lock = changes::hold_change_sets(site.data)};
  const std::vector<Receipt> own = receipt::read_run(journal, found);
  require_ended(own.back(), receipt::Records(site.data).of(found.id), projects_of(plan));
  const std::vector<Receipt> line = receipt::with_earlier_runs(journal, own);
  receipt::verify_run(journal, line, journal.public_key());
  const auto runs = receipt::split_into_runs(line);
  if (runs.size() >= receipt::kMaxRunsInLine) {
    sys::fail("its line has reached the limit of {} runs", receipt::kMaxRunsInLine);
  }
  for (const std::span<const Receipt> run : runs) {
    require_offered(run.front().read<receipt::AcceptedRun>().plan.permissions, plan);
  }
  const auto said = receipt::StartedRun::read(own.front(), own.back());
  require_same_views(said.keys.plan.permissions, plan.describe().permissions);
  for (const std::string& alias : retained_in(said.keys.plan.permissions)) {
    earlier.views[alias] = open_view(site.data, own, alias);
  }
  earlier.link = {found.id, own.back().anchor};
  earlier.first = line.front().run;
  if (!plan.keep.empty()) {
    earlier.kept = changes::open_kept(site.data, found.id, said);
  }
  if (earlier.kept) {
    earlier.link.kept = changes::digest_of_file(earlier.kept.get());
  }
  note_gaps(earlier, said, notes);
  return earlier;
}

// A refused attempt to continue is the project's newest run, and must not hide the one before.
receipt::FoundRun find_named(const receipt::Snapshot& journal, const plan::AcceptedPlan& plan,
                             const std::string& name) {
  if (name != "last") {
    return receipt::find_run(journal, name);
  }
  const Names projects = projects_of(plan);
  const auto last =
      projects.empty() ? std::nullopt : receipt::find_last_started(journal, {projects.front()});
  if (!last) {
    sys::fail("this project has no run yet");
  }
  return *last;
}

// What the annotation meant when the container first ran. `last` means another run by now.
std::string first_continued(const receipt::Snapshot& journal, const receipt::FoundRun& newest,
                            const std::string& container) {
  const std::vector<Receipt> line =
      receipt::with_earlier_runs(journal, receipt::read_run(journal, newest));
  for (const Receipt& receipt : std::views::reverse(line)) {
    if (receipt.read<receipt::AnyRun>().container != container) {
      return receipt.run;
    }
  }
  sys::fail("the container's first run continued none");
}

std::optional<changes::EarlierRun> find_earlier_run(const site::Site& site,
                                                    const plan::AcceptedPlan& plan,
                                                    const std::string& container, Names& notes) {
  const bool may_be_restarted = continues_at_restart(plan, container) &&
                                receipt::Records(site.data).may_name_container(container);
  if (!plan.continues && !may_be_restarted) {
    return std::nullopt;
  }
  receipt::sign_lost(site);
  const receipt::Snapshot journal(site);
  const auto before =
      may_be_restarted ? receipt::find_last_started_in(journal, container) : std::nullopt;
  if (before) {
    try {
      changes::EarlierRun earlier = open_earlier_run(site, journal, plan, *before, notes);
      notes.push_back(
          fmt::format("this container ran before, so it continues run {:.12}", before->id));
      return earlier;
    } catch (const sys::Error& error) {
      notes.push_back(fmt::format("this container ran before, and does not continue run {:.12}: {}",
                                  before->id, error.what()));
    }
  }
  if (!plan.continues) {
    return std::nullopt;
  }
  return changes::with_earlier(*plan.continues, [&] {
    const std::string name =
        before ? first_continued(journal, *before, container) : *plan.continues;
    return open_earlier_run(site, journal, plan, find_named(journal, plan, name), notes);
  });
}

}  // namespace

void Inheritance::close_files() {
  if (earlier) {
    earlier = {earlier->link, earlier->first};
  }
}

Inheritance inherit(const site::Site& site, const plan::AcceptedPlan& plan,
                    const std::string& container) {
  const Names projects = projects_of(plan);
  Inheritance inherited{.project = projects.empty() ? "" : projects.front()};
  inherited.earlier = find_earlier_run(site, plan, container, inherited.notes);
  return inherited;
}

}  // namespace runwax::planned
