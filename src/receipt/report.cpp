#include "runwax/receipt/report.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "runwax/policy/limits.hpp"
#include "runwax/policy/policy.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/units.hpp"

namespace runwax::receipt {
namespace {

using json::Value;

constexpr size_t kLongestTaskShown = 2000;  // --json has the rest

// Titled groups of rows, each a name and a text that wraps beneath itself.
class Page {
 public:
  void heading(std::string_view text) {
    text_ += fmt::format("{}{}\n", text_.empty() ? "" : "\n", sys::printable(text));
  }

  // A row with no text is left out.
  void row(std::string_view name, std::string_view text) {
    const std::string safe = sys::printable(text);
    if (safe.empty()) {
      return;
    }
    std::string line = fmt::format("  {:<{}} ", sys::printable(name), kNameWidth);
    bool line_has_words = false;
    for (const std::string_view word : sys::split(safe, ' ')) {
      if (line_has_words && line.size() + 1 + word.size() > kWidth) {
        text_ += line + '\n';
        line.assign(kNameWidth + 3, ' ');
      }
      line.append(" ").append(word);
      line_has_words = true;
    }
    text_ += line + '\n';
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  static constexpr size_t kNameWidth = 12;
  static constexpr size_t kWidth = 100;

  std::string text_;
};

bool is_true(const Value& value) {
  return value == Value(true);
}

std::string joined(const Value& list) {
  std::vector<std::string> texts;
  for (const Value& item : list.items()) {
    texts.push_back(item.text());
  }
  return sys::join(texts, " ");
}

std::string or_else(const std::string& text, std::string_view fallback) {
  return text.empty() ? std::string(fallback) : text;
}

std::string short_digest(const Value& digest) {
  return digest.text().substr(0, std::string_view("sha256:").size() + 12);
}

uint64_t amount_of(const Value& number) {
  return sys::parse_number<uint64_t>(number.text()).value_or(0);
}

std::string about_size(uint64_t bytes) {
  auto amount = static_cast<double>(bytes);
  std::string text = fmt::format("{}B", bytes);
  for (const char* unit : {"KiB", "MiB", "GiB", "TiB"}) {
    amount /= 1024;
    if (amount >= 1) {
      text = fmt::format("{:.{}f}{}", amount, amount == std::floor(amount) ? 0 : 1, unit);
    }
  }
  return text;
}

std::string about_duration(uint64_t milliseconds) {
  if (milliseconds >= 1000 && milliseconds < 60'000 && milliseconds % 1000 != 0) {
    return fmt::format("{:.1f}s", static_cast<double>(milliseconds) / 1000);
  }
  return sys::format_duration(
      sys::Duration(milliseconds < 1000 ? milliseconds : milliseconds / 1000 * 1000));
}

std::string plain_count(uint64_t count) {
  return std::to_string(count);
}

std::string counted(const Value& number, std::string_view noun) {
  return sys::counted(amount_of(number), noun);
}

std::string describe_program(const Value& executable) {
  const auto file = [](const Value& one) {
    return fmt::format("{} ({})", one["path"].text(), short_digest(one["digest"]));
  };
  const Value& script = executable["script"];
  return script.is_null() ? file(executable) : file(script) + ", run by " + file(executable);
}

bool achieved(const Value& start, std::string_view control) {
  return is_true(start["controls"][control]["achieved"]);
}

void add_identity(Page& page, const RunSummary& summary, const Value& first) {
  page.heading(fmt::format("Run {}: {}", summary.run, summary.result()));
  page.row("why", summary.reason["message"].text());
  page.row("project", summary.project);
  page.row("task", short_task(summary.task, kLongestTaskShown));
  page.row("applied", sys::join(summary.applied, " "));
  page.row("time", short_time(summary.time) + " UTC");
  page.row("container", summary.container);
  page.row("label", summary.label);
  page.row("plan", sys::trim(summary.template_name + " " + first["plan"]["digest"].text()));
  if (const Value& policy = first["policy"]; !policy.is_null()) {
    page.row("policy", fmt::format("revision {} ({})", or_else(policy["revision"].text(), "none"),
                                   short_digest(policy["digest"])));
  }
}

std::string describe_user(const Value& user) {
  return fmt::format("{}:{}{}", user["uid"].text(), user["gid"].text(),
                     is_true(user["host_root"]) ? ", the host's root" : "");
}

// The user is named only if it is not the workload's.
std::string describe_exec(const Value& exec, const Value& start) {
  const std::string program = describe_program(exec["executable"]);
  return exec["user"] == start["user"] ? program : program + " as " + describe_user(exec["user"]);
}

void add_workload(Page& page, const std::vector<Receipt>& receipts) {
  const Value& start = receipts.front().predicate().value();
  const Value& image = start["image"];
  page.row("image", fmt::format("{} ({})", or_else(image["claimed"].text(), "unnamed"),
                                or_else(short_digest(image["digest"]), "not measured")));
  const Value& last = receipts.back().predicate().value();
  page.row("", is_true(last["image_changed"]) ? "CHANGED from outside after it was measured" : "");
  page.row("program", describe_program(start["executable"]));
  page.row("process", last["process"].text());
  if (const Value& user = start["user"]; !user.is_null()) {
    page.row("user", describe_user(user));
  }
  std::vector<std::pair<std::string, uint64_t>> entered;
  for (const Receipt& receipt : receipts) {
    if (receipt.event == Event::kExec) {
      const std::string program = describe_exec(receipt.predicate().value(), start);
      auto known = std::find_if(entered.begin(), entered.end(),
                                [&](const auto& one) { return one.first == program; });
      if (known == entered.end()) {
        known = entered.insert(known, {program, 0});
      }
      ++known->second;
    }
  }
  for (const auto& [program, times] : entered) {
    page.row("exec", fmt::format("{}, {}", program, counted(times, "time")));
  }
}

std::string describe_grant(const Value& grant) {
  const std::string& access = grant["access"].text();
  const bool live = access == "read" || access == "direct";
  std::string text = fmt::format("{} ({}): ", grant["alias"].text(), access);
  text += live ? "the host's own files, unmeasured"
               : "a copy of " + about_size(amount_of(grant["bytes"]));
  if (const std::string hidden = joined(grant["hide"]); !hidden.empty()) {
    text += ", hiding " + hidden;
  }
  if (!grant["generation"].is_null()) {
    text += ", enrolment " + grant["generation"].text();
  }
  return text;
}

void add_readable(Page& page, const Value& start) {
  page.heading("Could read");
  page.row("/", "the image");
  for (const Value& grant : start["grants"].items()) {
    page.row(grant["target"].text(), describe_grant(grant));
    page.row("", grant["digest"].text());
  }
  page.row("secrets", sys::join(start["plan"]["secrets"].keys(), " "));
  std::string variables = or_else(joined(start["env"]["passed"]), "none");
  if (const size_t dropped = start["env"]["dropped"].items().size(); dropped > 0) {
    variables += fmt::format(" ({} dropped)", dropped);
  }
  page.row("variables", variables);
  page.row("withheld", joined(start["withheld"]));
}

void add_writable(Page& page, const Value& start, const Value& exit) {
  page.heading("Could write");
  bool reaches_host = false;
  for (const Value& grant : start["grants"].items()) {
    const std::string& access = grant["access"].text();
    const std::string& target = grant["target"].text();
    if (access == "direct") {
      page.row(target, "the host's own files, at once");
      const std::string spared = joined(grant["read_only"]);
      page.row("", spared.empty() ? "" : "but not " + spared);
    } else if (access == "retain") {
      page.row(target, "its copy; the changes are kept for `runwax diff`");
    } else if (access == "scratch") {
      page.row(target, "its copy, gone at exit");
    } else if (access == "read") {
      page.row(target, "no file, but any socket or FIFO that the host keeps there");
    }
    reaches_host = reaches_host || access == "direct" || access == "read";
  }
  for (const Value& allowed : start["plan"]["allow"].items()) {
    if (allowed.text().starts_with("device:")) {
      page.row("the host", allowed.text());
      reaches_host = true;
    }
  }
  if (!achieved(start, "rootfs")) {
    page.row("/", "NOT PROTECTED");
    reaches_host = true;
  } else if (start["rootfs"].text() == "scratch") {
    page.row("/", "a private layer over the image, gone at exit");
  }
  page.row("gone at exit", joined(start["private"]));
  if (!reaches_host && achieved(start, "mount_namespace") && achieved(start, "views")) {
    page.row("the host", "no file");
  }
  for (const Value& change : exit["changes"].items()) {
    page.row("changed", fmt::format("{} in {} ({})", counted(change["files"], "file"),
                                    change["alias"].text(), short_digest(change["digest"])));
    page.row("HAS SECRET", joined(change["secrets"]));
  }
}

std::string describe_destination(const Value& destination) {
  const Value& port = destination["port"];
  const std::string& name = destination["name"].text();
  const bool is_ipv6 = name.find(':') != std::string::npos;
  return (is_ipv6 ? "[" + name + "]" : name) + (port.is_null() ? "" : ":" + port.text());
}

// A query has no port, so the rule has the usual one.
std::string explain_refusal(const Value& refused) {
  const std::string& why = refused["reason"].text();
  const std::string& name = refused["name"].text();
  const std::string rule = fmt::format("{}:{}", name, or_else(refused["port"].text(), "443"));
  const bool can_be_allowed =
      why != "name" || (policy::is_host_name(name) && !name.ends_with(".arpa"));
  if (name.starts_with("[secret ")) {
    return "the name held part of a secret";
  }
  if (why == "name" || why == "port") {
    return can_be_allowed ? fmt::format("the rule \"{}\" would allow it", rule) : "no host's name";
  }
  if (why == "private") {
    return fmt::format("its address is private; the rule \"{};private\" would allow it", rule);
  }
  if (why == "server-name") {
    return "the TLS hello did not name the host that was connected to";
  }
  if (why == "host") {
    return "an HTTP request asked for a tunnel, or did not name the host that was connected to; "
           "connect to each host by its own name, under a rule of its own";
  }
  if (why == "malformed") {
    return "the TLS hello or the HTTP request was malformed";
  }
  return why == "too-many" ? "too many connections or names" : why;
}

std::string explain_failure(const Value& failed) {
  const std::string& why = failed["reason"].text();
  if (why == "unresolved") {
    return "the host could not resolve it";
  }
  return why == "proxy" ? "the proxy was out of reach, or refused" : why;
}

void add_traffic(Page& page, const Value& egress) {
  if (egress["complete"] == Value(false)) {
    page.row("reached", "NOT KNOWN: the relay failed, and its counts are lost");
  }
  for (const Value& reached : egress["reached"].items()) {
    page.row("reached", fmt::format("{}: {}, {} sent, {} received", describe_destination(reached),
                                    counted(reached["connections"], "connection"),
                                    about_size(amount_of(reached["bytes_sent"])),
                                    about_size(amount_of(reached["bytes_received"]))));
  }
  for (const auto& [list, explain] :
       {std::pair{"refused", &explain_refusal}, {"failed", &explain_failure}}) {
    for (const Value& one : egress[list].items()) {
      page.row(list, fmt::format("{}, {}: {}", describe_destination(one),
                                 counted(one["count"], "time"), explain(one)));
    }
  }
  if (amount_of(egress["unlisted"]) > 0) {
    page.row("not listed", counted(egress["unlisted"], "more attempt") + ", refused or failed");
  }
}

void add_reachable(Page& page, const Value& start, const Value& exit) {
  page.heading("Could reach");
  const Value& egress = start["plan"]["egress"];
  if (!achieved(start, "network_namespace")) {
    page.row("network", "NOT CONFINED");
  } else if (egress.items().empty()) {
    page.row("network", "nothing but its own loopback");
  }
  for (size_t index = 0; index < egress.keys().size(); ++index) {
    page.row(egress.keys()[index], joined(egress.items()[index]));
  }
  if (const Value& proxy = start["proxy"]; !proxy.is_null()) {
    page.row("by way of", is_true(proxy["resolves_names"])
                              ? "a proxy that resolves the names, so their addresses went unchecked"
                              : "a proxy");
  }
  if (exit.is_null() && !egress.items().empty()) {
    page.row("reached", "NOT KNOWN: the run has no exit receipt");
  }
  add_traffic(page, exit["egress"]);
}

struct Meter {
  std::string_view name;
  std::string_view usage_key;
  std::string (*format)(uint64_t);
};

constexpr std::array<Meter, 7> kMeters{{{"wall", "wall_ms", about_duration},
                                        {"idle", "idle_ms", about_duration},
                                        {"cpu", "cpu_ms", about_duration},
                                        {"memory", "memory_peak", about_size},
                                        {"pids", "pids_peak", plain_count},
                                        {"disk", "disk_peak", about_size},
                                        {"output", "output", about_size}}};

void add_usage(Page& page, const json::Node& start, const Value& exit) {
  page.heading(exit.is_null() ? "Could use" : "Used");
  const auto limits = policy::Limits::from_json(start["plan"]["limits"]);
  for (const Meter& meter : kMeters) {
    const Value& used = exit["usage"][meter.usage_key];
    const auto limit = limits.amount(meter.name);
    std::string text = used.is_null() ? "" : meter.format(amount_of(used));
    if (limit) {
      text += (used.is_null() ? "limit " : " of ") + meter.format(*limit);
      text += achieved(start.value(), fmt::format("limit.{}", meter.name)) ? "" : ", NOT ENFORCED";
      if (const Value& lowered = exit["lowered"][meter.name]; !lowered.is_null()) {
        text += ", lowered by the engine to " + meter.format(amount_of(lowered));
      }
    } else if (!used.is_null()) {
      text += ", no limit";
    }
    const bool hit = sys::contains(exit["outcome"]["limits_hit"].items(), Value(meter.name));
    page.row(meter.name, hit ? text + ", HIT" : text);
  }
}

void add_controls(Page& page, const Value& start) {
  page.heading("Controls");
  std::vector<std::string> observed;
  std::vector<std::string> reported;
  std::vector<std::string> missing;
  for (const std::string& name : start["controls"].keys()) {
    if (!achieved(start, name)) {
      missing.push_back(name);
    } else {
      const bool seen = start["controls"][name]["evidence"].text() == "observed";
      (seen ? observed : reported).push_back(name);
    }
  }
  page.row("MISSING", sys::join(missing, " "));
  page.row("GAVE UP", joined(start["given_up"]));
  page.row("observed", sys::join(observed, " "));
  page.row("reported", sys::join(reported, " "));
  page.row("capabilities", joined(start["capabilities"]));
  page.row("allowed", joined(start["plan"]["allow"]));
}

}  // namespace

std::string describe_run(const RunSummary& summary, const std::vector<Receipt>& receipts) {
  const Value& first = receipts.front().predicate().value();
  const Receipt& last = receipts.back();
  Page page;
  add_identity(page, summary, first);
  if (receipts.front().event == Event::kStart) {
    const Value exit = last.event == Event::kExit ? last.predicate().value() : Value();
    add_workload(page, receipts);
    add_readable(page, first);
    add_writable(page, first, exit);
    add_reachable(page, first, exit);
    add_usage(page, receipts.front().predicate(), exit);
    add_controls(page, first);
  }
  page.heading(fmt::format("Verified {}, up to {}", counted(receipts.size(), "receipt"),
                           last.anchor.text()));
  return page.text();
}

}  // namespace runwax::receipt
