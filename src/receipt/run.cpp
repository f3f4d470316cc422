#include "runwax/receipt/run.hpp"

#include <sys/random.h>

#include <array>

#include "runwax/receipt/journal.hpp"
#include "runwax/receipt/marker.hpp"
#include "runwax/receipt/outside.hpp"
#include "runwax/receipt/saved.hpp"
#include "runwax/sys/log.hpp"
#include "subjects.hpp"

namespace runwax::receipt {
namespace {

constexpr std::chrono::seconds kMomentForSigner{3};

template <typename PlanForm, typename... Keys>
json::Value run_fields(const RunLink& link, const RunKeys<PlanForm>& common, const Keys&... own) {
  json::Value fields = json::encode(link);
  json::add_members(fields, common);
  (json::add_members(fields, own), ...);
  return fields;
}

Refused refused_by(const Refusal& refusal) {
  return {{refusal.reason_code(), sys::printable(refusal.public_message())}};
}

std::string append_as_new_run(const site::Directories& directories,
                              const RunKeys<plan::RefusedPlan>& common, const Refused& refused,
                              const digest::Digest& config) {
  std::string run_id = new_run_id();
  Signer signer;
  Writer journal(directories.data);
  journal.append(directories.config, signer, Event::kRefusal, {{"config", config}},
                 run_fields({run_id}, common, refused));
  return run_id;
}

// Empty if `event` may come next.
std::string_view find_disorder(Event event, const RunProgress& progress, bool supervised) {
  if (progress.ended()) {
    return "it has ended";
  }
  const bool comes_first = event == Event::kStart || event == Event::kRefusal;
  if (comes_first == progress.running()) {
    return comes_first ? "it has already started" : "it has not started";
  }
  return supervised || ends_run(event) ? "" : "its supervisor is gone";
}

// Whether there was a run to declare lost.
bool settle_abandoned(const site::Directories& directories, Signer& signer,
                      const std::string& run_id) {
  Writer journal(directories.data);
  while (true) {
    // Only under the lock can a marker not be one that is just being made or settled.
    const auto marker = Marker::open(directories.data, run_id);
    if (!marker || marker->held()) {
      return false;
    }
    const auto last = marker->last_receipt(journal);
    const bool lost = last && !ends_run(last->event);
    if (lost) {
      const std::vector<ChangeSummary> saved = read_saved(directories.data, run_id);
      const Lost keys{saved.empty() ? std::nullopt : std::optional(saved)};
      if (!journal.prepare(
              directories.config, signer, Event::kLost, Results{saved}.after(last->subjects()),
              run_fields({run_id, last->anchor.digest}, last->read<AcceptedRun>(), keys))) {
        continue;
      }
      journal.commit();
    }
    Marker::remove(directories.data, journal, run_id);
    return lost;
  }
}

std::vector<std::string> sign_lost_with(const site::Directories& directories, Signer& signer) {
  std::vector<std::string> open;
  try {
    open = Marker::list(directories.data);
  } catch (const sys::Error& error) {
    sys::log_warning(fmt::format("look for lost runs: {}", error.what()));
  }
  std::vector<std::string> lost;
  for (const std::string& run_id : open) {
    try {
      const auto marker = Marker::open(directories.data, run_id);
      if (marker && !marker->held() && settle_abandoned(directories, signer, run_id)) {
        lost.push_back(run_id);
      }
    } catch (const sys::Error& error) {
      sys::log_warning(fmt::format("run {} may be lost, and that cannot be signed yet: {}", run_id,
                                   error.what()));
      // A signer that hangs would cost its whole time for each run.
      if (is_failure_of_signer(error)) {
        break;
      }
    }
  }
  return lost;
}

}  // namespace

std::string new_run_id() {
  std::array<uint64_t, 2> halves{};
  sys::check(sys::retry([&] { return ::getrandom(halves.data(), sizeof halves, 0); }),
             "make a run id");
  return fmt::format("{:016x}{:016x}", halves[0], halves[1]);
}

OpenRun::OpenRun(const site::PrivateDirectory& data, const std::string& run_id) : run_id_(run_id) {
  try {
    marker_ = Marker::create(data, Writer(data), run_id);
    Marker::sync(data, marker_.get());
  } catch (const sys::Error& error) {
    refuse_journal(error);
  }
}

void OpenRun::close(const site::PrivateDirectory& data) {
  const sys::Fd hold = std::move(marker_);
  const Writer journal(data);
  const auto marker = Marker::open(data, run_id_);
  if (marker && !marker->progress(journal).running()) {
    Marker::remove(data, journal, run_id_);
  }
}

Anchor append(const site::Directories& directories, Signer& signer, const Run& run,
              const RunEvent& event) {
  const Event kind = std::visit([](const auto& own) { return own.kEvent; }, event);
  const auto fail_order = [&](std::string_view why) {
    return sys::Error(
        fmt::format("sign the {} receipt of run {}: {}", event_name(kind), run.id, why));
  };
  const auto* exit = std::get_if<Exit>(&event);
  const std::vector<Subject> subjects =
      exit != nullptr ? Results{exit->changes, exit->kept, exit->transcript}.after(run.subjects)
                      : run.subjects;
  Writer journal(directories.data);
  std::optional<Marker> marker;
  RunProgress progress;
  const auto fields = [&](const auto& own) {
    return run_fields({run.id, progress.digest}, AcceptedRun{run.container, run.policy, run.plan},
                      own);
  };
  do {
    marker = Marker::open(directories.data, run.id, O_RDWR);
    if (!marker) {
      throw fail_order("it is not open");
    }
    progress = marker->progress(journal);
    if (const auto disorder = find_disorder(kind, progress, marker->held()); !disorder.empty()) {
      throw fail_order(disorder);
    }
  } while (!journal.prepare(directories.config, signer, kind, subjects, std::visit(fields, event)));

  marker->note(std::nullopt);
  const Anchor anchor = journal.commit();
  try {
    marker->note(RunProgress{kind, anchor.digest});
  } catch (const sys::Error& error) {
    // The receipt stands, and whoever comes next reads it from the journal.
    sys::log_debug(error.what());
  }
  return anchor;
}

Anchor append_refusal(const site::Directories& directories, Signer& signer, const Run& run,
                      const Refusal& refusal, const digest::Digest& config) {
  Run refused = run;
  refused.subjects = {{"config", config}};
  return append(directories, signer, refused, refused_by(refusal));
}

std::string append_lone_refusal(const site::Directories& directories, const std::string& container,
                                const Refusal& refusal, const digest::Digest& config,
                                const policy::PolicyVersion& policy,
                                const plan::RefusedPlan& plan) {
  return append_as_new_run(directories, {container, policy, plan}, refused_by(refusal), config);
}

void append_exec_refusal(const site::Directories& directories, const Run& container_run,
                         const Refusal& refusal, const digest::Digest& config) {
  append_as_new_run(directories,
                    {container_run.container, container_run.policy, container_run.plan},
                    {refused_by(refusal).reason, container_run.id}, config);
}

Stage stage_of(const site::PrivateDirectory& data, const std::string& run_id) {
  const Writer journal(data);
  const auto marker = Marker::open(data, run_id);
  if (!marker) {
    return Stage::kClosed;
  }
  const RunProgress progress = marker->progress(journal);
  if (progress.ended()) {
    return Stage::kEnded;
  }
  return progress.running() ? Stage::kStarted : Stage::kOpened;
}

std::vector<std::string> sign_lost(const site::Directories& directories) {
  Signer signer;
  return sign_lost_with(directories, signer);
}

void sign_lost_if_quick(const site::Directories& directories) {
  Signer signer(sys::Clock::now() + kMomentForSigner);
  sign_lost_with(directories, signer);
}

}  // namespace runwax::receipt
