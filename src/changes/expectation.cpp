#include "runwax/changes/expectation.hpp"

#include <array>

#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"
#include "runwax/views/copy.hpp"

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
  key.remove_prefix(kInputPrefix.size());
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

digest::Digest measure_checkout(const receipt::StartedRun& run, const Expectation& expectation) {
  const auto& grant = run.keys.plan.permissions.grants.at(view_named(run, expectation.key).alias);
  views::CopyOptions options{.label = expectation.value,
                             .hide = grant.hide,
                             .skip_ignored = json::or_default(grant.skip_ignored),
                             .origin = views::kAnywhere};
  options.hide.emplace_back(".git");  // it is outside the digest, so it need not be read
  return views::measure(sys::open_file(AT_FDCWD, expectation.value, O_PATH).get(), options).digest;
}

}  // namespace

Expectation Expectation::parse(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos || equals + 1 == text.size()) {
    sys::fail("{} is not KEY=VALUE", sys::quoted(text));
  }
  Expectation expectation{std::string(sys::trim(text.substr(0, equals))),
                          std::string(text.substr(equals + 1))};
  const auto& [key, value] = expectation;
  const bool is_input = key.starts_with(kInputPrefix) && key.size() > kInputPrefix.size();
  if (!is_input && !sys::contains(kTextKeys, key) && !sys::contains(kDigestKeys, key)) {
    sys::fail(
        "unknown key {}; use template, label, policy, plan, executable, command, process, image or "
        "input:ALIAS",
        sys::quoted(key));
  }
  if ((is_input ? value.starts_with("sha256:") : sys::contains(kDigestKeys, key)) &&
      !typed_digest(value)) {
    sys::fail("{} takes a digest, sha256: and 64 hex digits, not {}", key, sys::quoted(value));
  }
  return expectation;
}

std::string Expectation::require_of(const receipt::StartedRun& run) const {
  std::string wanted(sys::trim(value));  // as annotations are
  std::string hint =
      key == "process"
          ? "; its user, working directory, variables, private mounts or stdin are others"
          : "";
  if (const auto digest = typed_digest(value); digest && !sys::contains(kTextKeys, key)) {
    wanted = digest->text();
  } else if (key.starts_with(kInputPrefix)) {
    wanted = measure_checkout(run, *this).text();
    hint = fmt::format(
        "; {} must be the tree that the run began with, without the patch. Ignored files and empty "
        "directories count, unless the policy's path has \"skip_ignored\": true",
        value);
  }
  const auto found = recorded(run, key, wanted);
  if (!found) {
    sys::fail("expected {}, and the run has none", wanted);
  }
  if (found != wanted) {
    sys::fail("expected {}, and the run has {}{}", wanted, *found, hint);
  }
  return wanted;
}

}  // namespace runwax::changes
