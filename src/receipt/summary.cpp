#include <cstring>

#include "runwax/receipt/history.hpp"
#include "runwax/receipt/marker.hpp"
#include "runwax/receipt/record.hpp"
#include "runwax/receipt/report.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::receipt {
namespace {

std::string describe_signal(const json::Value& signal) {
  const auto number = sys::parse_number<int>(signal.text());
  const char* name = number ? ::sigabbrev_np(*number) : nullptr;
  return name != nullptr ? fmt::format("SIG{}", name) : "signal " + signal.text();
}

std::string describe_outcome(const json::Value& outcome) {
  const std::string& cause = outcome["cause"].text();
  std::string text;
  if (cause == "exited") {
    text = "exited with " + outcome["exit_code"].text();
    if (const json::Value& signal = outcome["interrupted_by"]; !signal.is_null()) {
      text += " after " + describe_signal(signal);
    }
  } else if (cause == "signaled") {
    text = "killed by " + describe_signal(outcome["signal"]);
  } else if (cause == "ttl") {
    text = "stopped when a grant lapsed";
  } else if (cause == "cleanup_failed") {
    text = "failed in its clean-up";
  } else {
    text = fmt::format("stopped by the {} limit", cause);
  }
  for (const json::Value& limit : outcome["limits_hit"].items()) {
    if (limit.text() != cause) {
      text += fmt::format(", hit the {} limit", limit.text());
    }
  }
  return text;
}

json::Value text_or_null(const std::string& text) {
  return text.empty() ? json::Value() : json::Value(sys::printable(text));
}

}  // namespace

void RunSummary::add(const Receipt& receipt) {
  const json::Value& predicate = receipt.predicate().value();
  if (run.empty()) {
    run = receipt.run;
    container = predicate["container"].text();
    template_name = predicate["plan"]["template"].text();
    label = predicate["plan"]["label"].text();
    time = predicate["time"].text();
    command = predicate["command"].text();
  }
  if (receipt.event == Event::kExit) {
    state = "exited";
    outcome = predicate["outcome"];
  } else if (receipt.event == Event::kRefusal) {
    state = "refused";
    reason = predicate["reason"];
  } else if (receipt.event == Event::kLost) {
    state = "lost";
  }
}

void RunSummary::complete(const site::PrivateDirectory& data) {
  Record record = Records(data).of(run);
  project = record.project();
  applied = std::move(record.applied);
  // The record is not signed, so its arguments count only if they are those that were.
  const std::string end(1, '\0');
  if (command.empty() ||
      command == digest::of_bytes(sys::join(record.arguments, end) + end).text()) {
    std::ranges::transform(record.arguments, record.arguments.begin(), sys::shell_word);
    task = sys::join(record.arguments, " ");
  }
  if (state == "unknown") {
    if (const auto marker = Marker::open(data, run); marker && marker->held()) {
      state = "running";
    }
  }
}

std::string RunSummary::result() const {
  if (state == "exited") {
    return describe_outcome(outcome);
  }
  if (state == "refused") {
    return fmt::format("refused [{}]", reason["code"].text());
  }
  if (state == "lost") {
    return "lost: nobody saw its end";
  }
  return state == "running" ? state : "no end is recorded";
}

std::string RunSummary::headline() const {
  constexpr size_t kTaskWidth = 100;
  return sys::printable(fmt::format("run {}{}, {}{}{}", run.substr(0, kShortRunIdSize),
                                    project.empty() ? "" : " of " + project, result(),
                                    task.empty() ? "" : ": ", short_task(task, kTaskWidth)));
}

json::Value RunSummary::to_json() const {
  return json::object({{"run", run},
                       {"container", container},
                       {"template", text_or_null(template_name)},
                       {"label", text_or_null(label)},
                       {"time", time},
                       {"state", state},
                       {"outcome", outcome},
                       {"reason", reason},
                       {"project", text_or_null(project)},
                       {"task", text_or_null(task)},
                       {"applied", json::array(applied)}});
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
