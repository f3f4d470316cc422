#include "runwax/changes/gate.hpp"

#include "gate_commits.hpp"
#include "gate_markdown.hpp"
#include "issuer_flags.hpp"
#include "runwax/cli/operator_verbs.hpp"
#include "runwax/cli/receipts.hpp"
#include "runwax/json/value.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::cli {
namespace {

struct GateFlags {
  std::optional<std::string> export_path;
  std::optional<std::string> range;
  std::optional<std::string> key_path;
  IssuerFlags issuer;
  std::optional<std::string> expectations_path;
  std::vector<std::string> expectations;
  bool as_json = false;
  MarkdownGate markdown;
};

void declare_gate(Arguments& arguments, GateFlags& flags, evidence::AuditRequest& request) {
  arguments.optional_operand("FILE", flags.export_path,
                             "the output of `runwax receipt export RUN`, or -");
  arguments.option("--commits BASE..TIP", flags.range,
                   "in place of FILE: judge these commits, by the evidence in this clone");
  arguments.option("--key PATH", flags.key_path,
                   "the public key to trust, or a folder of NODE.pub (required, unless there is "
                   "an --issuer, or BASE's .runwax-gate.json names keys or an issuer)");
  flags.issuer.declare(arguments);
  arguments.option(
      "--patch FILE", request.demands.patches,
      "the output of `runwax diff RUN`, or -; one for each change set. ALIAS=FILE names its grant");
  arguments.option(
      "--expect KEY=VALUE", flags.expectations,
      "the run's template, label, or the digest of policy, plan, executable, command, process "
      "or image; input:ALIAS takes a digest or a checkout, and commit:ALIAS a commit's id; "
      "model takes [HOST/]NAME[*], once for each model that the run may have used; "
      "ci.CLAIM takes a value of that claim of the job's token");
  arguments.option("--expectations FILE", flags.expectations_path,
                   "with --commits: read this in place of BASE's .runwax-gate.json");
  for (const changes::Allowance& allowance : request.allowances()) {
    arguments.flag(fmt::format("--allow-{}", allowance.name), *allowance.given,
                   std::string(allowance.help));
  }
  arguments.flag("--no-patch", request.demands.no_patch,
                 "pass a run whose changes no --patch checks");
  arguments.flag("--json", flags.as_json, "print JSON");
  flags.markdown.declare(arguments);
  arguments.describe(
      "Prints a line for each check, and exits with 1 if any fails. It needs no config directory.");
  arguments.example("Was this patch made under that template, from this checkout?",
                    "runwax receipt export last > ../run.jsonl\n"
                    "runwax diff last > ../run.patch\n"
                    "runwax gate ../run.jsonl --patch ../run.patch \\\n"
                    "    --key ~/.config/runwax/signing.pub \\\n"
                    "    --expect template=default --expect input:workspace=.");
  arguments.example("Did a run make each commit of this branch?",
                    "runwax branch last work\n"
                    "runwax gate --commits HEAD..work --key ~/.config/runwax/signing.pub");
}

void require_flags_of_export(const GateFlags& flags, const evidence::AuditRequest& request) {
  if (!flags.export_path) {
    throw UsageError("FILE is required: give an export, or --commits BASE..TIP");
  }
  require_issuer_by_flags(request.demands.issuer);
  if (!flags.key_path && !flags.issuer.url) {
    throw UsageError(
        "--key is required: give the signing.pub of the host that ran it, or its job's --issuer");
  }
  if (flags.expectations_path || request.allow_unattested || request.allow_other_base ||
      request.allow_filtered) {
    throw UsageError(
        "--expectations, --allow-unattested, --allow-other-base and --allow-filtered need "
        "--commits");
  }
}

void take_flags_of_commits(const GateFlags& flags, evidence::AuditRequest& request) {
  changes::GateRequest& demands = request.demands;
  if (flags.export_path || !demands.patches.empty() || demands.no_patch) {
    throw UsageError("--commits takes all from the clone; leave out FILE, --patch and --no-patch");
  }
  const std::string_view range = sys::trim(*flags.range);
  const size_t dots = range.find("..");
  if (dots == 0 || dots == std::string_view::npos || dots + 2 == range.size() ||
      range[dots + 2] == '.') {
    throw UsageError(
        fmt::format("--commits takes BASE..TIP, such as main..HEAD, not {}", sys::quoted(range)));
  }
  request.base = range.substr(0, dots);
  request.tip = range.substr(dots + 2);
  if (std::ranges::any_of(demands.expectations, &changes::Expectation::names_checkout)) {
    throw UsageError("with --commits, --expect input:ALIAS takes a digest, and no checkout");
  }
  demands.expectations = changes::as_alternatives(demands.expectations);
  if (const auto& path = flags.expectations_path) {
    request.expectations_path = *path;
    request.expectations.emplace(*path, sys::read_file(AT_FDCWD, *path), json::Comments::kAllowed);
  }
}

json::Value gate_to_json(const changes::GateVerdict& verdict) {
  return json::object({{"ok", verdict.passed()},
                       {"run", text_or_null(verdict.run)},
                       {"key", text_or_null(verdict.key_file)},
                       {"checks", checks_to_json(verdict.findings)}});
}

std::string describe_gate(const changes::GateVerdict& verdict) {
  std::string text = describe_checks(verdict.findings, "");
  if (verdict.passed()) {
    text += fmt::format("gate passed: run {}\n", sys::printable(verdict.run));
  }
  return text;
}

void gate_export(const changes::GateRequest& request, bool as_json) {
  const changes::GateVerdict verdict = changes::judge_run(request);
  print(as_json ? json::pretty(gate_to_json(verdict)) : describe_gate(verdict));
  require_pass(verdict);
}

void complete_request(const Globals& globals, GateFlags& flags, evidence::AuditRequest& request) {
  changes::GateRequest& demands = request.demands;
  demands.issuer = flags.issuer.read(flags.expectations, flags.key_path.has_value());
  for (const std::string& text : flags.expectations) {
    demands.expectations.push_back(
        parse_argument("--expect: ", [&] { return changes::Expectation::parse(text); }));
  }
  if (flags.range) {
    take_flags_of_commits(flags, request);
  } else {
    require_flags_of_export(flags, request);
  }
  if (flags.key_path == "") {
    throw UsageError("--key is empty: give the signing.pub of the host that ran it");
  }
  demands.private_directories = private_directories(globals);
  demands.export_path = flags.export_path.value_or("");
  if (flags.key_path) {
    demands.trusted = receipt::GivenKeys::read(*flags.key_path);
  }
}

}  // namespace

int gate_verb(const Globals& globals, Arguments& arguments) {
  GateFlags flags;
  evidence::AuditRequest request;
  declare_gate(arguments, flags, request);
  arguments.parse();
  flags.markdown.check_flags(flags.as_json);
  const auto complete = [&] { complete_request(globals, flags, request); };
  if (flags.markdown.is_wanted()) {
    flags.markdown.judge(globals, request, complete);
    return 0;
  }
  complete();
  if (flags.range) {
    gate_commits(request, flags.as_json);
  } else {
    gate_export(request.demands, flags.as_json);
  }
  return 0;
}

}  // namespace runwax::cli
