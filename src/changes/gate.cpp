#include "runwax/changes/gate.hpp"

#include <algorithm>
#include <array>

#include "runwax/changes/protected.hpp"
#include "runwax/changes/show.hpp"
#include "runwax/changes/store.hpp"
#include "runwax/policy/terms.hpp"
#include "runwax/policy/wording.hpp"
#include "runwax/receipt/verify.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::changes {
namespace {

using json::Value;

constexpr std::string_view kInputPrefix = "input:";
constexpr std::string_view kPatchRemedy = "it must be `runwax diff`'s output, byte for byte";
constexpr std::array<std::string_view, 2> kTextKeys{"template", "label"};
constexpr std::array<std::string_view, 5> kDigestKeys{"policy", "plan", "executable", "command",
                                                      "image"};

// With or without its prefix, in either case.
std::optional<digest::Digest> typed_digest(std::string_view text) {
  const std::string tidy = sys::lower_case(sys::trim(text));
  return digest::Digest::parse(tidy.starts_with("sha256:") ? tidy : "sha256:" + tidy);
}

sys::Fd open_given(const std::string& path) {
  return path == "-" ? sys::duplicate(STDIN_FILENO) : sys::open_file(AT_FDCWD, path, O_RDONLY);
}

std::string words_of(const Value& list) {
  std::string text;
  for (const Value& item : list.items()) {
    text += (text.empty() ? "" : ", ") + item.text();
  }
  return text;
}

struct ExportedRun {
  std::vector<receipt::Receipt> ends;  // the start and the exit
  uint64_t execs = 0;
  std::string key_file;
};

ExportedRun read_exported_run(const GateRequest& request) {
  receipt::Verifier verifier(request.trusted, receipt::Shape::kRun);
  ExportedRun run;
  receipt::for_each_exported(request.export_path, [&](receipt::Receipt one) {
    verifier.add(one);
    run.execs += one.event == receipt::Event::kExec ? 1 : 0;
    if (run.ends.size() == 2) {
      run.ends.pop_back();
    }
    run.ends.push_back(std::move(one));
  });
  run.key_file = verifier.finish().signer->file;
  const receipt::Receipt& last = run.ends.back();
  if (run.ends.front().event != receipt::Event::kStart || last.event != receipt::Event::kExit) {
    sys::fail("run {} is not whole: its last receipt is `{}`, not `exit`", last.run,
              receipt::event_name(last.event));
  }
  return run;
}

class Judge {
 public:
  Judge(const GateRequest& request, const ExportedRun& run, std::vector<Finding>& findings)
      : request_(request),
        run_(run),
        start_(run.ends.front().predicate().value()),
        exit_(run.ends.back().predicate().value()),
        findings_(findings) {}

  void judge_all() {
    judge_outcome();
    judge_controls();
    demand("exec", run_.execs == 0 ? "" : fmt::format("the run was entered {} times", run_.execs),
           "nobody entered the run", request_.allow_exec, "--allow-exec");
    if (const Value& egress = exit_["egress"];
        !egress.is_null() && egress["complete"] != Value(true)) {
      demand("egress", "the relay died, so what the run reached is not known", "",
             request_.allow_unknown_egress, "--allow-unknown-egress");
    }
    for (const Expectation& expectation : request_.expectations) {
      attempt(expectation.key, [&] { judge_expectation(expectation); });
    }
    for (const std::string& path : request_.patches) {
      attempt("patch", [&] { judge_patch(path); });
    }
  }

 private:
  void attempt(const std::string& check, const std::function<void()>& judge) {
    try {
      judge();
    } catch (const sys::Error& error) {
      findings_.push_back({check, false, error.what()});
    }
  }

  // `fault` is empty if there is none.
  void demand(const char* check, const std::string& fault, const char* otherwise, bool allowed,
              std::string_view flag) {
    const std::string note = fmt::format("{} {}", flag, allowed ? "allows it" : "would allow it");
    findings_.push_back({check, fault.empty() || allowed,
                         fault.empty() ? otherwise : fmt::format("{} ({})", fault, note)});
  }

  void judge_outcome() {
    const Value& outcome = exit_["outcome"];
    const std::string& cause = outcome["cause"].text();
    std::string fault;
    if (cause != "exited") {
      fault = fmt::format("the run did not exit by itself: its cause is `{}`", cause);
    } else if (outcome["exit_code"] != Value(0)) {
      fault = "the run failed, with exit code " + outcome["exit_code"].text();
    }
    demand("outcome", fault, "exited with 0", request_.allow_failure, "--allow-failure");
    const Value& hit = outcome["limits_hit"];
    demand("limits", hit == json::array() ? "" : "the run hit a limit: " + words_of(hit),
           "none was hit", request_.allow_limits, "--allow-limits");
  }

  void judge_controls() {
    const Value& controls = start_["controls"];
    Value missing = json::array();
    for (const std::string& name : controls.keys()) {
      if (controls[name]["achieved"] != Value(true)) {
        missing.push(name);
      }
    }
    if (controls.keys().empty()) {
      missing.push("all");
    }
    if (missing.items() == std::vector{Value("landlock")} &&
        sys::contains(start_["given_up"].items(), Value("landlock"))) {
      return demand(
          "controls", "landlock was given up for nested-sandbox", "",
          request_.allow_nested_sandbox || request_.allow_missing_controls,
          request_.allow_missing_controls ? "--allow-missing-controls" : "--allow-nested-sandbox");
    }
    demand("controls", missing.items().empty() ? "" : "not achieved: " + words_of(missing),
           "all were achieved", request_.allow_missing_controls, "--allow-missing-controls");
  }

  [[nodiscard]] const Value& recorded(const std::string& key, const std::string& wanted) const {
    if (sys::contains(kTextKeys, key)) {
      return start_["plan"][key];
    }
    if (key == "command") {
      return start_[key];
    }
    if (key == "executable" && start_[key]["script"]["digest"].text() == wanted) {
      return start_[key]["script"]["digest"];
    }
    return key.starts_with(kInputPrefix) ? grant_of(key)["digest"] : start_[key]["digest"];
  }

  [[nodiscard]] const Value& grant_of(std::string_view key) const {
    key.remove_prefix(kInputPrefix.size());
    for (const Value& grant : start_["grants"].items()) {
      if (grant["alias"].text() == key) {
        return grant;
      }
    }
    sys::fail("the run had no grant {}", policy::quoted(key));
  }

  [[nodiscard]] digest::Digest measure_checkout(const Expectation& expectation) const {
    const std::string& alias = grant_of(expectation.key)["alias"].text();
    const json::Node grant = run_.ends.front().predicate()["plan"]["grants"][alias];
    views::CopyOptions options{.label = expectation.value,
                               .hide = policy::patterns_from_receipt(grant["hide"]),
                               .skip_ignored = grant["skip_ignored"].boolean_or(false),
                               .origin = views::kAnywhere};
    options.hide.emplace_back(".git");  // it is outside the digest, so it need not be read
    return views::measure(sys::open_file(AT_FDCWD, expectation.value, O_PATH).get(), options)
        .digest;
  }

  void judge_expectation(const Expectation& expectation) {
    const auto& [key, value] = expectation;
    std::string wanted(sys::trim(value));  // as annotations are
    std::string hint;
    if (const auto digest = typed_digest(value); digest && !sys::contains(kTextKeys, key)) {
      wanted = digest->text();
    } else if (key.starts_with(kInputPrefix)) {
      wanted = measure_checkout(expectation).text();
      hint = fmt::format("; {} must be the tree that the run began with, without the patch", value);
    }
    const Value& found = recorded(key, wanted);
    if (!found.is_null() && found.text() == wanted) {
      findings_.push_back({key, true, wanted});
    } else {
      sys::fail("expected {}, and the run has {}{}", wanted,
                found.is_null() ? "none" : found.text(), hint);
    }
  }

  // The signed counts bound what a patch from anywhere can cost. A file that changes its type has
  // two sections.
  [[nodiscard]] size_t most_sections() const {
    size_t files = 0;
    for (const json::Node& claim : run_.ends.back().predicate()["changes"].items()) {
      files = std::max(files, claim["files"].optional_number<size_t>().value_or(0));
    }
    return 2 * files;
  }

  // One reading gives both the digest and the paths, so they are of the same bytes.
  void judge_patch(const std::string& path) {
    const sys::Fd file = open_given(path);
    PatchReader reader(file.get());
    std::vector<Claim> claims = claims_of(run_.ends);
    if (claims.empty()) {
      sys::fail("{} cannot be checked: the run has no change set", path);
    }
    std::vector<FileChange> changes;
    try {
      changes = reader.summarize(most_sections());
    } catch (const sys::Error& error) {
      sys::fail("{}: {}; {}", path, error.what(), kPatchRemedy);
    }
    const digest::Digest digest = reader.digest();
    std::erase_if(claims, [&](const Claim& claim) { return claim.digest != digest; });
    if (claims.empty()) {
      sys::fail(
          "{} has the digest {}, and the run names another: it is another run's, or an editor "
          "changed its blank lines, spaces or line ends; {}",
          path, digest.text(), kPatchRemedy);
    }
    for (const Claim& claim : claims) {
      judge_changes(claim, changes);
    }
  }

  void judge_changes(const Claim& claim, const std::vector<FileChange>& changes) {
    findings_.push_back(
        {"patch", true, fmt::format("changes:{}, {}", claim.alias, count_files(changes))});
    const std::vector<std::string> paths = protected_paths(changes, claim.protect);
    demand("protected", paths.empty() ? "" : "the patch touches " + list_paths(paths),
           "no protected path is touched", request_.allow_protected, "--allow-protected");
    if (!claim.secrets.empty()) {
      findings_.push_back(
          {"secrets", false, "the patch holds the value of " + sys::join(claim.secrets, ", ")});
    }
    if (claim.omitted > 0) {
      demand("omitted", fmt::format("the patch lacks {} of the run's changes", claim.omitted), "",
             request_.allow_omitted, "--allow-omitted");
    }
  }

  const GateRequest& request_;
  const ExportedRun& run_;
  const Value& start_;
  const Value& exit_;
  std::vector<Finding>& findings_;
};

}  // namespace

Expectation Expectation::parse(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos || equals + 1 == text.size()) {
    sys::fail("{} is not KEY=VALUE", policy::quoted(text));
  }
  Expectation expectation{std::string(sys::trim(text.substr(0, equals))),
                          std::string(text.substr(equals + 1))};
  const auto& [key, value] = expectation;
  const bool is_input = key.starts_with(kInputPrefix) && key.size() > kInputPrefix.size();
  if (!is_input && !sys::contains(kTextKeys, key) && !sys::contains(kDigestKeys, key)) {
    sys::fail(
        "unknown key {}; use template, label, policy, plan, executable, command, image or "
        "input:ALIAS",
        policy::quoted(key));
  }
  if ((is_input ? value.starts_with("sha256:") : sys::contains(kDigestKeys, key)) &&
      !typed_digest(value)) {
    sys::fail("{} takes a digest, sha256: and 64 hex digits, not {}", key, policy::quoted(value));
  }
  return expectation;
}

bool GateVerdict::passed() const {
  return !run.empty() && std::all_of(findings.begin(), findings.end(),
                                     [](const Finding& finding) { return finding.holds; });
}

GateVerdict judge_run(const GateRequest& request) {
  ExportedRun run;
  try {
    run = read_exported_run(request);
  } catch (const sys::Error& error) {
    return {.findings = {{"receipts", false, error.what()}}};
  }
  const std::string signer = request.trusted.folder.empty() ? "" : " by " + run.key_file;
  GateVerdict verdict{run.ends.back().run,
                      {{"receipts", true, "signed" + signer + ", and whole from start to exit"}},
                      run.key_file};
  Judge(request, run, verdict.findings).judge_all();
  return verdict;
}

}  // namespace runwax::changes
