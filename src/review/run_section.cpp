#include "run_section.hpp"

#include <algorithm>

#include "listing.hpp"
#include "runwax/oidc/job_token.hpp"
#include "runwax/policy/preset.hpp"
#include "runwax/receipt/facts.hpp"
#include "runwax/receipt/history.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::review {
namespace {

constexpr size_t kRoomForOwnWords = 1400;  // headings, and the sentences on what is left out
constexpr size_t kLongestTask = 6000;
constexpr size_t kMostFactsOfTopic = 40;
// Those by which a reviewer finds the job: GitHub's, and then GitLab's.
constexpr std::array<std::string_view, 9> kClaimsOfJob{
    "sub",         "workflow_ref", "run_id",    "run_attempt", "actor", "ci_config_ref_uri",
    "pipeline_id", "job_id",       "user_login"};

std::string as_command_line(std::vector<std::string> arguments) {
  std::ranges::transform(arguments, arguments.begin(), sys::shell_word);
  return sys::join(arguments, " ");
}

// Only the whole list is signed, so the rest of it is shown beside the part that we call the task.
std::vector<Entry> describe_task(std::vector<std::string> arguments, const std::string& agent,
                                 const Host& host) {
  Problems ignored;
  const auto preset = agent.empty() || host.private_directories.empty()
                          ? std::nullopt
                          : policy::Preset::load(host.private_directories.front(), agent, ignored);
  constexpr size_t kNowhere = SIZE_MAX;
  const size_t place = preset ? preset->find_task(arguments).value_or(kNowhere) : kNowhere;
  if (place == arguments.size()) {
    return {{"$", as_command_line(arguments), 0, ">"},
            {"", "(an interactive session: what was typed is in its transcript alone)"}};
  }
  const std::string prompt = place != kNowhere ? receipt::prompt_in(arguments, place) : "";
  std::string task(sys::trim(prompt));
  if (task.empty()) {
    return {{"$", as_command_line(arguments), 0, ">"}};
  }
  // A task from a web form has such line ends.
  for (size_t end = task.find("\r\n"); end != std::string::npos; end = task.find("\r\n", end)) {
    task.erase(end, 1);
  }
  std::string& word = arguments[place];
  word.replace(word.size() - prompt.size(), prompt.size(), "TASK");
  return {{"|", task, 0, "|"}, {"$", as_command_line(arguments), 0, ">"}};
}

std::string write_task(const changes::ExportedRun& run, const OpenDisclosed& open, const Host& host,
                       size_t room) {
  const auto [arguments, why_none] = find_arguments(run, open, host);
  if (!arguments) {
    return fmt::format("**Task:** {}.\n\n", why_none);
  }
  const Listing listing{describe_task(*arguments, run.said.keys.plan.agent.value_or(""), host),
                        std::min(kLongestTask, room * 2 / 5)};
  return "**Task**\n\n" +
         listing.write(room, [](size_t) { return "The rest is left out for want of room."; });
}

std::string describe_other_calls(const models::AskedCommands& asked) {
  std::vector<std::string> parts;
  for (const auto& [name, count] : asked.other_calls) {
    parts.push_back(
        fmt::format("{} ({})", name.empty() ? "others" : name, sys::with_commas(count)));
  }
  return sys::join(parts, ", ");
}

std::string write_commands(const changes::ExportedRun& run, const OpenDisclosed& open,
                           const Host& host, size_t room) {
  const auto [asked, why_none] = find_commands(run, open, host);
  if (!asked) {
    return fmt::format("**Commands:** {}.\n\n", why_none);
  }
  Listing commands{.is_all = asked->first.size() == asked->count};
  for (const auto& [beginning, size] : asked->first) {
    commands.entries.push_back({"$", beginning, size, ">"});
  }
  Listing others{.room_for_each = room / 4};
  if (!asked->other_calls.empty()) {
    others.entries.push_back({"other tools", describe_other_calls(*asked)});
  }
  const std::string tools = others.write(room / 3, [](size_t) { return "It called other tools."; });
  std::string text =
      "This is what the model asked for on the wire. It is no proof of what ran, or that nothing "
      "else did.\n\n";
  text +=
      commands.write(room - std::min(room, tools.size()), [&, all = asked->count](size_t shown) {
        return say_left_out(all - shown, "command") +
               " `runwax log` prints all, on the host that ran it.";
      });
  const bool lacks_some = asked->unknown_blocks > 0 || run.said.exit->transcript->omitted > 0;
  text += tools;
  text += lacks_some
              ? "Some replies were not recorded in full, or have a form that runwax does not "
                "know. They may have asked for more.\n\n"
              : "";
  return folded(fmt::format("<b>Commands:</b> the model asked for {}{}",
                            lacks_some ? "at least " : "", sys::with_commas(asked->count)),
                text);
}

// No topic may crowd out another, so a long one keeps only its first facts.
Listing list_facts(const std::vector<receipt::Topic>& topics,
                   std::vector<receipt::Fact> receipt::Topic::* part, size_t most) {
  Listing listing;
  for (const receipt::Topic& topic : topics) {
    const auto& facts = topic.*part;
    if (!facts.empty() && &topic != topics.data()) {
      listing.entries.push_back({topic.title});
    }
    for (const auto& [name, text] : std::span(facts).first(std::min(most, facts.size()))) {
      listing.entries.push_back({"  " + name, text});
    }
    if (facts.size() > most) {
      listing.entries.push_back({"  LEFT OUT", sys::counted(facts.size() - most, "more row") +
                                                   ", which `runwax receipt show` prints"});
    }
  }
  return listing;
}

std::string write_facts(const std::vector<receipt::Topic>& topics,
                        std::vector<receipt::Fact> receipt::Topic::* part, size_t room) {
  for (size_t most = kMostFactsOfTopic;; most = most * 2 / 3) {
    Listing listing = list_facts(topics, part, most);
    listing.room_for_each = std::min(listing.room_for_each, room / 8);
    bool fits = true;
    std::string text = listing.write(room, [&](size_t shown) {
      fits = false;
      return say_left_out(listing.entries.size() - shown, "row");
    });
    if (fits || most == 1) {
      return text;
    }
  }
}

// For a token that the gate has checked.
std::string describe_job(const std::string& text) {
  const oidc::JobToken token = oidc::JobToken::parse(text);
  std::vector<std::string> parts;
  for (const std::string_view name : kClaimsOfJob) {
    if (const std::string& value = token.claims[name].text(); !value.empty()) {
      parts.push_back(fmt::format("{}={}", name, value));
    }
  }
  return sys::join(parts, ", ");
}

std::vector<receipt::Topic> topics_of(const changes::ExportedRun& run) {
  receipt::RunSummary summary;
  summary.add(run.ends.front());
  summary.add(run.ends.back());
  summary.amendments = run.amendments;
  std::vector<receipt::Topic> topics = receipt::facts_of_run(summary, run.ends.front(), run.said);
  auto& first = topics.front().facts;
  first.insert(first.begin(), {"result", summary.result()});
  if (!run.vouched_for.empty()) {
    first.push_back({"issuer", run.vouched_for});
    first.push_back({"CI job", describe_job(run.job.token.value())});
  }
  return topics;
}

}  // namespace

std::string write_run(const changes::ExportedRun& run, const OpenDisclosed& open, const Host& host,
                      size_t room) {
  room -= std::min(room, kRoomForOwnWords);
  const auto take = [&room](std::string text) {
    room -= std::min(room, text.size());
    return text;
  };
  const std::vector<receipt::Topic> topics = topics_of(run);
  const std::string facts = take(write_facts(topics, &receipt::Topic::facts, room * 3 / 5));
  const std::string task = take(write_task(run, open, host, room / 2));
  const std::string details = take(write_facts(topics, &receipt::Topic::details, room / 3));
  return fmt::format("### Run {}\n\n{}{}**What its receipts say**\n\n{}{}",
                     as_code(run.id.substr(0, receipt::kShortRunIdSize)), task,
                     write_commands(run, open, host, room), facts,
                     folded("Limits, controls and digests", details));
}

}  // namespace runwax::review
