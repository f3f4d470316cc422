#include "runwax/changes/expectation.hpp"

#include <array>

#include "expected_models.hpp"
#include "runwax/git/source.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::changes {
namespace {

constexpr std::array<std::string_view, 2> kTextKeys{"template", "label"};
constexpr std::array<std::string_view, 6> kDigestKeys{"policy",  "plan",    "executable",
                                                      "command", "process", "image"};

// With or without its prefix, in either case.
std::optional<digest::Digest> typed_digest(std::string_view text) {
  const std::string tidy = sys::lower_case(sys::trim(text));
  return digest::Digest::parse(tidy.starts_with("sha256:") ? tidy : "sha256:" + tidy);
}

const receipt::View& view_named(const receipt::StartedRun& run, std::string_view key) {
  key.remove_prefix(key.find(':') + 1);
  const auto found = std::ranges::find(run.surroundings.grants, key, &receipt::View::alias);
  if (found == run.surroundings.grants.end() ||
      !run.keys.plan.permissions.grants.contains(found->alias)) {
    sys::fail("the run had no grant {}", sys::quoted(key));
  }
  return *found;
}

std::optional<std::string> recorded(const receipt::StartedRun& run, const std::string& key,
                                    const std::string& wanted) {
  if (sys::contains(kTextKeys, key)) {
    return key == "label" ? run.keys.plan.label : run.keys.plan.template_;
  }
  const auto& [program, script] = run.process.executable;
  const std::map<std::string_view, std::optional<digest::Digest>> digests{
      {"policy", run.keys.policy ? std::optional(run.keys.policy->digest) : std::nullopt},
      {"plan", run.keys.plan.digest},
      {"executable", script && script->digest.text() == wanted ? script->digest : program.digest},
      {"command", run.process.command},
      {"process", run.exit->process},
      {"image", run.surroundings.image.digest}};
  const auto found = key.starts_with(kInputPrefix) ? view_named(run, key).digest : digests.at(key);
  return found ? std::optional(found->text()) : std::nullopt;
}

// Empty unless the copy had just the files of a commit.
std::string clean_commit_of(const receipt::View& view) {
  const auto& base = view.selected.git;
  return base && !base->dirty && view.selected.skip_ignored == true ? base->commit.value_or("")
                                                                    : "";
}

std::string describe_commit(const receipt::View& view) {
  const uint64_t filtered = json::or_default(view.selected.git->filtered);
  const std::string prefix = json::or_default(view.selected.git->prefix);
  return clean_commit_of(view) +
         (prefix.empty() ? "" : ", of which the run had " + sys::printable(prefix)) +
         (filtered == 0 ? ""
                        : fmt::format(", with {} as the runner's filters gave them",
                                      sys::counted(filtered, "file")));
}

std::string require_commit(const receipt::View& view, const std::string& wanted) {
  const auto& base = view.selected.git;
  if (!base || base->commit != wanted) {
    sys::fail("expected {}, and the run has {}", wanted,
              base ? base->commit.value_or("none") : "none");
  }
  if (clean_commit_of(view).empty()) {
    sys::fail("the run began at {}, but with {} files too; check those with input:{}", wanted,
              base->dirty ? "uncommitted" : "ignored", view.alias);
  }
  return describe_commit(view);
}

std::string require_checkout(const receipt::StartedRun& run, const receipt::View& view,
                             const std::string& path, const git::Words& private_directories) {
  const auto& grant = run.keys.plan.permissions.grants.at(view.alias);
  git::SourceRules rules{
      .copy = {.label = path, .hide = grant.hide},
      .skip_ignored = view.selected.skip_ignored.value_or(json::or_default(grant.skip_ignored)),
      .borrow = json::or_default(grant.borrow),
      .private_directories = private_directories,
      .asks_git = grant.origin != policy::Origin::kLibrary};
  const sys::Fd checkout = sys::open_file(AT_FDCWD, path, O_PATH);
  const digest::Digest measured = git::measure_source(checkout.get(), rules).digest;
  if (measured == view.digest) {
    return measured.text();
  }
  // git's settings here may give the same commit other bytes, such as line ends.
  if (const auto base =
          clean_commit_of(view).empty() ? std::nullopt : git::base_of_source(checkout.get(), rules);
      base && !base->dirty && base->commit == clean_commit_of(view) &&
      json::or_default(base->prefix) == json::or_default(view.selected.git->prefix)) {
    return "commit " + describe_commit(view);
  }
  const std::string prefix = view.selected.git ? json::or_default(view.selected.git->prefix) : "";
  if (!prefix.empty() && sys::try_stat(checkout.get(), ".git")) {
    return require_checkout(run, view, sys::join_path(path, prefix), private_directories);
  }
  if (!view.digest) {
    sys::fail("expected {}, and the run has none", measured.text());
  }
  sys::fail(
      "expected {}, and the run has {}; {} must be the tree that the run began with, without the "
      "patch{}",
      measured.text(), view.digest->text(), path,
      rules.skip_ignored
          ? ""
          : R"(. Ignored files and empty directories count, since the run had no "skip_ignored")");
}

void add_as_alternative(const Expectation& one, std::vector<Expectation>& joined) {
  const auto first = std::ranges::find(joined, one.key, &Expectation::key);
  if (first == joined.end()) {
    joined.push_back(one);
  } else {
    first->alternatives.push_back(one.value);
  }
}

}  // namespace

Expectation Expectation::parse(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos || equals + 1 == text.size()) {
    sys::fail("{} is not KEY=VALUE", sys::quoted(text));
  }
  Expectation expectation{std::string(sys::trim(text.substr(0, equals))),
                          std::string(text.substr(equals + 1))};
  const std::string& key = expectation.key;
  const std::string& value = expectation.value;
  const bool is_input = key.starts_with(kInputPrefix) && key.size() > kInputPrefix.size();
  if (key.starts_with(kCommitPrefix) && key.size() > kCommitPrefix.size()) {
    expectation.value = sys::lower_case(sys::trim(value));
    if (!git::is_object_id(value)) {
      sys::fail("{} takes a commit's whole id, as `git rev-parse HEAD` prints it, not {}", key,
                sys::quoted(value));
    }
    return expectation;
  }
  if (key == kModelKey) {
    ModelPattern::parse(value);
    return expectation;
  }
  if (!is_input && !sys::contains(kTextKeys, key) && !sys::contains(kDigestKeys, key)) {
    sys::fail(
        "unknown key {}; use template, label, policy, plan, executable, command, process, image, "
        "model, input:ALIAS, commit:ALIAS or ci.CLAIM",
        sys::quoted(key));
  }
  if ((is_input ? value.starts_with("sha256:") : sys::contains(kDigestKeys, key)) &&
      !typed_digest(value)) {
    sys::fail("{} takes a digest, sha256: and 64 hex digits, not {}", key, sys::quoted(value));
  }
  return expectation;
}

bool Expectation::names_checkout() const {
  return key.starts_with(kInputPrefix) && !typed_digest(value);
}

std::string Expectation::require_of(const receipt::StartedRun& run,
                                    const git::Words& private_directories) const {
  if (key == kModelKey) {
    std::vector<std::string> any = alternatives;
    any.insert(any.begin(), value);
    return require_models(run, any);
  }
  for (const std::string& other : alternatives) {
    try {
      return Expectation{key, other}.require_of(run, private_directories);
    } catch (const sys::Error&) {  // NOLINT(bugprone-empty-catch): the first value tells why
    }
  }
  if (key.starts_with(kCommitPrefix)) {
    return require_commit(view_named(run, key), value);
  }
  std::string wanted(sys::trim(value));  // as annotations are
  const std::string hint =
      key == "process"
          ? "; its user, working directory, variables, private mounts or stdin are others"
          : "";
  if (const auto digest = typed_digest(value); digest && !sys::contains(kTextKeys, key)) {
    wanted = digest->text();
  } else if (key.starts_with(kInputPrefix)) {
    return require_checkout(run, view_named(run, key), value, private_directories);
  }
  const auto found = recorded(run, key, wanted);
  if (!found) {
    sys::fail("expected {}, and the run has none{}", wanted,
              key == "image"
                  ? R"(; an image is measured only if its template has "images": "measure")"
                  : "");
  }
  if (found != wanted) {
    sys::fail("expected {}{}, and the run has {}{}", wanted,
              alternatives.empty() ? "" : " or " + sys::counted(alternatives.size(), "other"),
              *found, hint);
  }
  return wanted;
}

std::vector<Expectation> as_alternatives(const std::vector<Expectation>& all) {
  std::vector<Expectation> joined;
  for (const Expectation& one : all) {
    add_as_alternative(one, joined);
  }
  return joined;
}

std::vector<Expectation> expected_of(const std::vector<Expectation>& all,
                                     const receipt::StartedRun& run, size_t place, size_t runs) {
  std::vector<Expectation> own;
  std::map<std::string, size_t> met;
  for (const Expectation& one : all) {
    if (one.key == kModelKey) {
      add_as_alternative(one, own);
      continue;
    }
    const bool is_of_line =
        std::ranges::any_of(run.surroundings.grants, [&](const receipt::View& view) {
          return view.access == policy::Access::kRetain && one.key.ends_with(":" + view.alias);
        });
    const bool is_by_place = runs > 1 && static_cast<size_t>(std::ranges::count(
                                             all, one.key, &Expectation::key)) == runs;
    if (is_of_line ? place == 0 : !is_by_place || met[one.key]++ == place) {
      own.push_back(one);
    }
  }
  return own;
}

}  // namespace runwax::changes
