#include "runwax/models/log.hpp"

#include <algorithm>

#include "runwax/cell/helper.hpp"
#include "runwax/changes/transcript_file.hpp"
#include "runwax/cli/chosen_run.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"

namespace runwax::cli {
namespace {

constexpr std::chrono::minutes kTimeForRecord{10};
constexpr size_t kMaxReplyBytes = 4096;

// One run of a line, and what there is of its transcript.
struct LoggedRun {
  receipt::RunSummary summary;
  std::optional<receipt::Transcript> signed_as;
  sys::Fd file;
  std::string why_none;  // if there is no file
};

std::string why_no_transcript(const VerifiedRun& run) {
  if (!receipt::counts_tokens(run.summary.request_rules)) {
    return "its plan has no egress rule with `api`";
  }
  return run.summary.dropped ? "it was dropped" : "it was pruned or removed";
}

LoggedRun open_logged_run(const site::Site& site, const VerifiedRun& run) {
  LoggedRun logged{.summary = run.summary,
                   .file = changes::open_transcript(site.data, run.summary.run)};
  if (run.receipts.back().event == receipt::Event::kExit) {
    logged.signed_as = run.receipts.back().read<receipt::Exit>().transcript;
  }
  if (!logged.file) {
    logged.why_none = why_no_transcript(run);
  } else if (logged.signed_as && digest::of_file(logged.file.get()) != logged.signed_as->digest) {
    sys::fail(
        "the transcript of run {:.12} is not the one that its exit receipt names: it was changed "
        "or damaged",
        run.summary.run);
  }
  return logged;
}

// Oldest first.
std::vector<LoggedRun> open_logged_line(const site::Site& site, const VerifiedRun& last) {
  std::vector<LoggedRun> line;
  line.push_back(open_logged_run(site, last));
  while (!line.back().summary.continues.empty()) {
    const std::string earlier = line.back().summary.continues;
    std::optional<VerifiedRun> run;
    try {
      run = open_run(site, earlier);
    } catch (const sys::Error& error) {
      line.push_back({.summary = {.run = earlier}, .why_none = error.what()});
    }
    if (run) {
      line.push_back(open_logged_run(site, *run));
    }
  }
  std::ranges::reverse(line);
  return line;
}

// Leaves out a last character that may have come only in part.
size_t size_of_whole_characters(std::string_view text) {
  for (size_t size = 1; size <= std::min<size_t>(3, text.size()); ++size) {
    if ((text[text.size() - size] & 0xc0) == 0xc0) {
      return text.size() - size;
    }
  }
  return text.size();
}

// The cell is not trusted with the terminal.
void print_from_cell(int pipe) {
  std::string held;
  std::vector<char> piece(size_t{64} << 10);
  while (true) {
    if (sys::first_readable({pipe}, sys::Clock::now() + kTimeForRecord) < 0) {
      sys::fail("reading it takes too long");
    }
    const auto size = static_cast<size_t>(
        sys::check(sys::read_waiting(pipe, piece.data(), piece.size()), "read from a cell"));
    held.append(piece.data(), size);
    const size_t ready = size == 0 ? held.size() : size_of_whole_characters(held);
    print(models::printable_lines(std::string_view(held).substr(0, ready)));
    held.erase(0, ready);
    if (size == 0) {
      return;
    }
  }
}

void print_records(const LoggedRun& run, models::LogOptions options) {
  options.may_be_cut = !run.signed_as || run.signed_as->omitted > 0;
  sys::Pipe output = sys::make_pipe();
  cell::Helper reader(std::array{run.file.get(), output.write.get()}, [&] {
    // It runs none, but only such a cell is open to a caller without privilege.
    cell::enter({.runs_programs = true});
    models::write_log(run.file.get(), options,
                      [&](std::string_view text) { sys::write_all(output.write.get(), text); });
    cell::reply(true);
  });
  output.write.reset();
  print_from_cell(output.read.get());
  sys::with_context(fmt::format("read the transcript of run {:.12}", run.summary.run),
                    [&] { reader.receive<bool>(kTimeForRecord, kMaxReplyBytes); });
  reader.await_end();
}

std::string standing_of(const LoggedRun& run) {
  if (!run.file) {
    return "none, since " + sys::printable(run.why_none);
  }
  if (!run.signed_as) {
    return run.summary.state == "running"
               ? "nothing has signed it yet, since the run has not ended"
               : "nothing has signed it, since the run or its broker was lost";
  }
  const auto& [digest, requests, omitted] = *run.signed_as;
  return fmt::format("{}, signed by the exit receipt{}", sys::counted(requests, "request"),
                     omitted == 0 ? ""
                                  : fmt::format("; {} could not be recorded in full, and may be "
                                                "missing here",
                                                omitted));
}

void print_log_as_text(const std::vector<LoggedRun>& line, const models::LogOptions& options) {
  for (const LoggedRun& run : line) {
    receipt::RunSummary without_task = run.summary;
    without_task.task.clear();
    without_task.prompt.reset();
    const std::string task = run.summary.shown_task();
    print(fmt::format(
        "{}{}\n{}transcript: {}\n", &run == line.data() ? "" : "\n", without_task.headline(),
        task.empty() ? "" : "task: " + sys::printable(task) + "\n", standing_of(run)));
    if (run.file) {
      print_records(run, options);
    }
  }
}

// The object's text, for further members to follow.
std::string left_open(const json::Value& object) {
  std::string text = json::dump(json::printable(object));
  text.back() = ',';
  return text;
}

void print_log_as_json(const std::vector<LoggedRun>& line, const models::LogOptions& options) {
  print(left_open(line.back().summary.identity()) + R"("runs":[)");
  for (const LoggedRun& run : line) {
    json::Value head = run.summary.identity();
    head.add("transcript", json::encode(run.signed_as));
    head.add("missing", run.file ? json::Value() : run.why_none);
    print((&run == line.data() ? "\n" : ",\n") + left_open(head) + R"("records":[)");
    if (run.file) {
      print_records(run, options);
    }
    print("]}");
  }
  print("]}\n");
}

}  // namespace

int log_verb(const Globals& globals, Arguments& arguments) {
  std::string name;
  models::LogOptions options;
  arguments.operand("RUN", name, kRunOperandHelp);
  arguments.flag("--full", options.is_full,
                 "also print system prompts, tools and thinking, and shorten nothing");
  arguments.flag("--json", options.as_json, "print JSON");
  arguments.describe(
      "It prints the task, and each turn of the model with its tool calls, as the broker saw them. "
      "It fails if the transcript is not the one that the exit receipt names.");
  arguments.example("What did the model tell the agent to run?", "runwax log last");
  arguments.parse();

  const site::Site site = open_settled_site(globals);
  const VerifiedRun run = open_run(site, name);
  if (run.was_refused()) {
    sys::fail("run {:.12} has no transcript: it was refused", run.summary.run);
  }
  const std::vector<LoggedRun> line = open_logged_line(site, run);
  if (!line.back().file && receipt::counts_tokens(run.summary.request_rules)) {
    sys::fail("the transcript of run {:.12} is gone: {}", run.summary.run, line.back().why_none);
  }
  (options.as_json ? print_log_as_json : print_log_as_text)(line, options);
  return 0;
}

}  // namespace runwax::cli
