#include "runwax/receipt/run.hpp"

#include <sys/random.h>

#include <array>

#include "runwax/receipt/journal.hpp"
#include "runwax/receipt/marker.hpp"
#include "runwax/sys/log.hpp"

namespace runwax::receipt {
namespace {

json::Value run_fields(const Run& run, const std::optional<digest::Digest>& run_previous,
                       const json::Value& own_fields) {
  json::Value fields =
      json::object({{"run", run.id},
                    {"run_previous", run_previous ? run_previous->text() : json::Value()},
                    {"container", run.container},
                    {"policy", run.policy},
                    {"plan", run.plan}});
  for (size_t index = 0; index < own_fields.keys().size(); ++index) {
    fields.add(own_fields.keys()[index], own_fields.items()[index]);
  }
  return fields;
}

json::Value reason_fields(const Refusal& refusal) {
  return json::object({{"reason", json::object({{"code", refusal.reason_code()},
                                                {"message", refusal.public_message()}})}});
}

std::string append_as_new_run(const site::Directories& directories, Run run,
                              const json::Value& fields, const digest::Digest& config) {
  run.id = new_run_id();
  Signer signer;
  Writer journal(directories.data);
  journal.append(directories.config, signer, Event::kRefusal, {{"config", config}},
                 run_fields(run, std::nullopt, fields));
  return run.id;
}

// Empty if `event` may come next.
std::string_view find_disorder(Event event, const RunProgress& progress, bool supervised) {
  if (event == Event::kLost || event == Event::kRotate || event == Event::kPrune) {
    return "a run does not sign that event itself";
  }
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
      const json::Node known = last->predicate();
      const Run run{run_id, known["container"].string(), known["policy"].value(),
                    known["plan"].value(), last->subjects()};
      if (!journal.prepare(directories.config, signer, Event::kLost, run.subjects,
                           run_fields(run, last->anchor.digest, {}))) {
        continue;
      }
      journal.commit();
    }
    Marker::remove(directories.data, journal, run_id);
    return lost;
  }
}

}  // namespace

std::string new_run_id() {
  std::array<uint64_t, 2> halves{};
  sys::check(sys::retry([&] { return ::getrandom(halves.data(), sizeof halves, 0); }),
             "make a run id");
  return fmt::format("{:016x}{:016x}", halves[0], halves[1]);
}

Run Run::from_json(const json::Node& stored) {
  return {stored["id"].string(), stored["container"].string(), stored["policy"].value(),
          stored["plan"].value(), subjects_from_json(stored["subjects"])};
}

json::Value Run::to_json() const {
  return with_printable_text(json::object({{"id", id},
                                           {"container", container},
                                           {"policy", policy},
                                           {"plan", plan},
                                           {"subjects", subjects_to_json(subjects)}}));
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

Anchor append(const site::Directories& directories, Signer& signer, const Run& run, Event event,
              const json::Value& fields, const std::vector<Subject>& extra_subjects) {
  const auto fail_order = [&](std::string_view why) {
    return sys::Error(
        fmt::format("sign the {} receipt of run {}: {}", event_name(event), run.id, why));
  };
  std::vector<Subject> subjects = run.subjects;
  subjects.insert(subjects.end(), extra_subjects.begin(), extra_subjects.end());
  Writer journal(directories.data);
  std::optional<Marker> marker;
  RunProgress progress;
  do {
    marker = Marker::open(directories.data, run.id, O_RDWR);
    if (!marker) {
      throw fail_order("it is not open");
    }
    progress = marker->progress(journal);
    if (const auto disorder = find_disorder(event, progress, marker->held()); !disorder.empty()) {
      throw fail_order(disorder);
    }
  } while (!journal.prepare(directories.config, signer, event, subjects,
                            run_fields(run, progress.digest, fields)));

  marker->note(std::nullopt);
  const Anchor anchor = journal.commit();
  try {
    marker->note(RunProgress{event, anchor.digest});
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
  return append(directories, signer, refused, Event::kRefusal, reason_fields(refusal));
}

std::string append_lone_refusal(const site::Directories& directories, const std::string& container,
                                const Refusal& refusal, const digest::Digest& config,
                                const json::Value& policy, const json::Value& plan) {
  return append_as_new_run(directories, {"", container, policy, plan}, reason_fields(refusal),
                           config);
}

void append_exec_refusal(const site::Directories& directories, const Run& container_run,
                         const Refusal& refusal, const digest::Digest& config) {
  json::Value fields = reason_fields(refusal);
  fields.add("exec_in", container_run.id);
  append_as_new_run(directories, container_run, fields, config);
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
  std::vector<std::string> open;
  try {
    open = Marker::list(directories.data);
  } catch (const sys::Error& error) {
    sys::log_warning(fmt::format("look for lost runs: {}", error.what()));
  }
  Signer signer;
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
    }
  }
  return lost;
}

}  // namespace runwax::receipt
