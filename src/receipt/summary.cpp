#include <cstring>

#include "runwax/receipt/facts.hpp"
#include "runwax/receipt/history.hpp"
#include "runwax/receipt/line.hpp"
#include "runwax/receipt/marker.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/receipt/report.hpp"
#include "runwax/receipt/saved.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::receipt {
namespace {

std::string describe_signal(int signal) {
  const char* name = ::sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

// A list of many runs need not decode the rest of each plan.
struct RulesOfRun {
  struct Plan {
    RequestRules requests;
  };

  Plan plan;
};

// The limit also ends a run whose tokens can no longer be counted.
bool has_lost_count(const RunSummary& run) {
  return !run.tally || (run.tally->unknown > 0 && run.tally->tokens <= run.token_limit);
}

std::string describe_outcome(const Outcome& outcome, bool lost_count) {
  std::string text = fmt::format("stopped by the {} limit", outcome.cause);
  if (outcome.cause == "tokens" && lost_count) {
    text += ", since usage could not be read";
  } else if (outcome.cause == Outcome::kExited && outcome.exit_code) {
    text = fmt::format(
        "exited with {}{}", *outcome.exit_code,
        outcome.interrupted_by ? " after " + describe_signal(*outcome.interrupted_by) : "");
  } else if (outcome.cause == Outcome::kSignaled && outcome.signal) {
    text = "killed by " + describe_signal(*outcome.signal);
  } else if (outcome.cause == Outcome::kTtl) {
    text = "stopped when a grant lapsed";
  } else if (outcome.cause == Outcome::kCleanupFailed) {
    text = "failed in its clean-up";
  }
  for (const std::string& limit : outcome.limits_hit) {
    if (limit != outcome.cause) {
      text += fmt::format(", hit the {} limit", limit);
    }
  }
  return text;
}

json::Value text_or_null(const std::string& text) {
  return text.empty() ? json::Value() : json::Value(sys::printable(text));
}

}  // namespace

// Some agents take it as the value of a flag, as in --prompt=TASK.
std::string prompt_in(const std::vector<std::string>& arguments, size_t at) {
  if (at == 0 || at >= arguments.size()) {
    return {};
  }
  const std::string& word = arguments[at];
  const bool is_flag = word.starts_with('-') && arguments[at - 1] != "--";
  return is_flag && word.find('=') < word.find(' ') ? word.substr(word.find('=') + 1) : word;
}

void RunSummary::add(const Receipt& receipt) {
  if (run.empty()) {
    const auto keys = receipt.read<AnyRun>();
    run = receipt.run;
    container = keys.container;
    template_name = json::or_default(json::or_default(keys.plan).template_);
    label = json::or_default(json::or_default(keys.plan).label);
    agent = json::or_default(json::or_default(keys.plan).agent);
    token_limit = json::or_default(json::or_default(keys.plan).limits)["tokens"];
    time = receipt.time;
  }
  amendments.add(receipt);
  if (receipt.event == Event::kStart) {
    command = receipt.read<Exec>().command;
    continues = json::or_default(continues_of(receipt)).run;
    request_rules = receipt.read<RulesOfRun>().plan.requests;
  } else if (receipt.event == Event::kExit) {
    state = "exited";
    Exit exit = receipt.read<Exit>();
    outcome = std::move(exit.outcome);
    changes = std::move(exit.changes);
    if (exit.models) {
      tally.emplace(request_rules, *exit.models, exit.egress);
    }
  } else if (receipt.event == Event::kRefusal) {
    state = "refused";
    reason = receipt.read<Refused>().reason;
  } else if (receipt.event == Event::kLost) {
    state = "lost";
    changes = json::or_default(receipt.read<Lost>().changes);
  }
}

void RunSummary::complete(const site::PrivateDirectory& data) {
  Record record = Records(data).of(run);
  project = record.project();
  applied = std::move(record.applied);
  dropped = record.dropped;
  // The record is not signed, so its arguments count only if they are those that were.
  if (!command || command == digest::of_words(record.arguments)) {
    if (const auto at = record.task_at; at && !agent.empty()) {
      prompt = prompt_in(record.arguments, *at);
    }
    std::ranges::transform(record.arguments, record.arguments.begin(), sys::shell_word);
    task = sys::join(record.arguments, " ");
  }
  if (state == "unknown" && Marker::is_held(data, run)) {
    state = "running";
    changes = read_saved(data, run);
  }
}

std::string RunSummary::result() const {
  const std::string amended = amendments.empty() ? "" : ", amended";
  if (outcome) {
    return describe_outcome(*outcome, has_lost_count(*this)) + amended;
  }
  if (reason) {
    return fmt::format("refused [{}]", reason->code);
  }
  if (state == "lost") {
    return "lost: nobody saw its end" + amended;
  }
  return (state == "running" ? state : "no end is recorded") + amended;
}

std::string RunSummary::shown_task() const {
  if (!prompt) {
    return task;
  }
  return prompt->empty() ? agent + ", interactive"
                         : fmt::format("{}: {}", agent, sys::trim(*prompt));
}

std::string RunSummary::headline() const {
  constexpr size_t kTaskWidth = 100;
  return sys::printable(fmt::format(
      "run {}{}{}, {}{}{}", run.substr(0, kShortRunIdSize), project.empty() ? "" : " of " + project,
      continues.empty() ? "" : ", continuing " + continues.substr(0, kShortRunIdSize), result(),
      task.empty() ? "" : ": ", short_task(shown_task(), kTaskWidth)));
}

json::Value RunSummary::to_json() const {
  return json::object({{"run", run},
                       {"container", sys::printable(container)},
                       {"template", text_or_null(template_name)},
                       {"label", text_or_null(label)},
                       {"time", time},
                       {"state", state},
                       {"outcome", json::encode(outcome)},
                       {"reason", json::encode(reason)},
                       {"amendments", json::encode(amendments.all())},
                       {"continues", text_or_null(continues)},
                       {"project", text_or_null(project)},
                       {"task", text_or_null(task)},
                       {"agent", text_or_null(agent)},
                       {"prompt", text_or_null(prompt.value_or(""))},
                       {"applied", json::array(applied)}});
}

json::Value RunSummary::identity() const {
  return json::object(
      {{"run", run}, {"project", text_or_null(project)}, {"task", text_or_null(task)}});
}

std::string short_task(std::string_view task, size_t width) {
  if (task.size() <= width) {
    return sys::printable(task);
  }
  while (width > 0 && (task[width] & 0xc0) == 0x80) {
    --width;  // to the start of a character
  }
  return sys::printable(task.substr(0, width)) + "...";
}

std::string short_time(std::string_view rfc3339) {
  const size_t day_end = rfc3339.find('T');
  return fmt::format("{} {}", rfc3339.substr(0, day_end), rfc3339.substr(day_end + 1, 8));
}

}  // namespace runwax::receipt
