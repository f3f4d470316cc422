#include "report_page.hpp"
#include "runwax/policy/brokering.hpp"
#include "runwax/receipt/phrases.hpp"

namespace runwax::receipt {
namespace {

// The head, and then each part of the list with its comma.
Names phrases_of(std::string head, std::string_view list) {
  Names phrases{std::move(head)};
  while (!list.empty()) {
    const size_t comma = std::min(list.find(", "), list.size());
    phrases.emplace_back(list.substr(0, comma + 1));
    list.remove_prefix(std::min(comma + 2, list.size()));
  }
  return phrases;
}

void add_cut(Page& page, const std::optional<uint64_t>& cut) {
  page.row("CUT", cut ? describe_cut(*cut) : "");
}

void add_traffic(Page& page, const Traffic& traffic) {
  page.row("reached", traffic.complete
                          ? ""
                          : "NOT KNOWN: the relay or the broker failed, and its counts are lost");
  for (const Traffic::Reached& one : traffic.reached) {
    page.row("reached",
             fmt::format("{}: {}", describe_destination(one.name, one.port),
                         describe_counts(one.connections, one.bytes_sent, one.bytes_received)));
    add_cut(page, one.cut);
  }
  for (const Traffic::Served& one : json::or_default(traffic.served)) {
    page.row("served",
             fmt::format("port {}: {}", one.port,
                         describe_counts(one.connections, one.bytes_sent, one.bytes_received)));
    add_cut(page, one.cut);
  }
  const auto add = [&](std::string_view title, const Traffic::Missed& one, const std::string& why) {
    const std::string place = describe_destination(one.name, one.port);
    const std::string times = sys::counted(one.count, "time") + ":";
    page.row(title,
             one.request ? Names{place, *one.request + ",", times} : Names{place + ",", times},
             why);
  };
  for (const Traffic::Missed& one : traffic.refused) {
    if (is_unlisted(one)) {
      add("refused", one, "not listed");
    }
  }
  page.row("", std::ranges::any_of(traffic.refused, is_unlisted) ? kAllowDecides : "");
  for (const Traffic::Missed& one : traffic.refused) {
    if (!is_unlisted(one)) {
      add(is_routine(one) ? "declined" : "refused", one, explain_refusal(one));
    }
  }
  for (const Traffic::Missed& one : traffic.failed) {
    add("failed", one, explain_failure(one));
  }
  if (traffic.unlisted > 0) {
    page.row("not listed", sys::counted(traffic.unlisted, "more attempt") + ", refused or failed");
  }
}

// False unless the receipt shows it. A masked name may stand for any.
bool went_unused(const policy::EgressRule& rule, const StartedRun& run) {
  return run.exit && run.exit->egress.complete &&
         std::ranges::none_of(run.exit->egress.reached, [&](const Traffic::Reached& one) {
           return one.port == rule.port &&
                  (rule.covers(one.name) || one.name.find_first_of("*[") != std::string::npos);
         });
}

// Rules may overlap, so no row says that its list is all that a place takes.
void add_request_rules(Page& page, const StartedRun& run) {
  bool has_lists = false;
  Names unused;
  for (const policy::RequestRule& one : json::or_default(run.keys.plan.permissions.requests)) {
    if (one.allow && went_unused(one.rule, run)) {
      unused.push_back(one.rule.text());
    } else if (one.allow) {
      Names patterns;
      std::ranges::transform(*one.allow, std::back_inserter(patterns),
                             &policy::RequestPattern::text);
      page.detail("requests", phrases_of(one.rule.text() + ":", sys::join(patterns, ", ")), "");
      has_lists = true;
    }
  }
  page.detail("", has_lists ? "and no others at those places" : "");
  page.detail("requests",
              unused.empty()
                  ? ""
                  : joined(unused) + ": only listed ones were allowed, and the run made none");
}

void add_transcript(Page& page, const Transcript& transcript) {
  page.detail("transcript", fmt::format("{} ({})", sys::counted(transcript.requests, "request"),
                                        short_digest(transcript.digest)));
  page.row("", transcript.omitted == 0
                   ? ""
                   : fmt::format("INCOMPLETE: it had no room for the text or the reply of {}",
                                 sys::counted(transcript.omitted, "request")));
}

void add_model_use(Page& page, const Exit& exit, const std::vector<ModelUse>& models,
                   const Tally& tally) {
  if (models.empty()) {
    const bool lacks_key =
        std::ranges::count(exit.egress.failed, "key", &Traffic::Missed::reason) > 0;
    page.row("model",
             lacks_key ? R"(none did any work, and a server turned a key down: see "failed" below)"
                       : "none did any work");
  }
  for (const ModelUse& use : models) {
    page.row("model", phrases_of(describe_model(use) + ":", describe_use(use)), "");
  }
  if (tally.unknown > 0 && exit.outcome.cause == "tokens") {
    page.row("UNKNOWN",
             "usually a streamed chat completion without stream_options.include_usage, or a cut "
             "stream; `runwax log` shows which request it was");
  }
  for (const std::string& place : tally.uncounted_model_hosts) {
    page.row("NOT COUNTED", place + R"(, which was reached under no rule with "api")");
  }
  if (exit.transcript) {
    add_transcript(page, *exit.transcript);
  } else {
    page.row("transcript", "NONE: it could not be stored");
  }
}

}  // namespace

void add_reachable(Page& page, const StartedRun& run, const Amendments& amendments) {
  page.heading("Could reach");
  const auto& egress = run.keys.plan.permissions.egress;
  const auto published = json::or_default(run.keys.plan.permissions.publish);
  const bool has_way_out = !egress.empty() || !amendments.rules().empty() || !published.empty();
  if (!achieved(run, "network_namespace")) {
    page.row("network", "NOT CONFINED");
  } else if (!has_way_out) {
    page.row("network", "nothing but its own loopback");
  }
  for (const auto& [name, rules] : egress) {
    page.row(name, joined(rules));
  }
  page.row("AMENDED", joined(amendments.rules()));
  add_request_rules(page, run);
  if (const auto& roots = run.surroundings.ca_file;
      roots && !(egress.empty() && amendments.rules().empty())) {
    page.row("ca_file", fmt::format("the broker's roots were {}, in place of the host's",
                                    short_digest(*roots)));
  }
  for (const plan::PublishedPort& port : published) {
    page.row("published", port.describe());
  }
  auto proxy = run.surroundings.proxy;
  for (const Amend& one : amendments.all()) {
    if (one.proxy) {
      proxy = *one.proxy;
    }
  }
  if (proxy) {
    page.row("by way of", proxy->resolves_names
                              ? "a proxy that resolves the names, so their addresses went unchecked"
                              : "a proxy");
  }
  if (run.exit) {
    add_traffic(page, run.exit->egress);
  } else if (has_way_out) {
    page.row("reached", "NOT KNOWN: the run has no exit receipt");
  }
}

void add_models(Page& page, const StartedRun& run, const std::optional<Tally>& tally) {
  const RequestRules& rules = run.keys.plan.permissions.requests;
  if (!counts_tokens(rules)) {
    return;
  }
  page.heading("Models");
  if (run.exit && run.exit->models && tally) {
    add_model_use(page, *run.exit, *run.exit->models, *tally);
  } else {
    page.row("model", run.exit ? "NOT KNOWN: the broker failed, and its counts are lost"
                               : "NOT KNOWN: the run has no exit receipt");
  }
  Names unused;
  for (const policy::RequestRule& one : *rules) {
    if (one.api && went_unused(one.rule, run)) {
      unused.push_back(one.rule.text());
    } else if (one.api) {
      page.detail("counted at",
                  fmt::format("{}, as the {} API", one.rule.text(), policy::api_name(*one.api)));
    }
  }
  page.detail("not reached", joined(unused));
}

}  // namespace runwax::receipt
