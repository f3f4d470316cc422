#include "runwax/changes/expectation.hpp"

#include <array>

#include "runwax/json/escaped.hpp"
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

const json::Value& grant_of(const json::Value& start, std::string_view key) {
  key.remove_prefix(kInputPrefix.size());
  for (const json::Value& grant : start["grants"].items()) {
    if (grant["alias"].text() == key) {
      return grant;
    }
  }
  sys::fail("the run had no grant {}", sys::quoted(key));
}

const json::Value& recorded(const json::Value& start, const json::Value& exit,
                            const std::string& key, const std::string& wanted) {
  if (sys::contains(kTextKeys, key)) {
    return start["plan"][key];
  }
  if (key == "command" || key == "process") {
    return (key == "command" ? start : exit)[key];
  }
  if (key == "executable" && start[key]["script"]["digest"].text() == wanted) {
    return start[key]["script"]["digest"];
  }
  return key.starts_with(kInputPrefix) ? grant_of(start, key)["digest"] : start[key]["digest"];
}

digest::Digest measure_checkout(const json::Node& start, const Expectation& expectation) {
  const std::string& alias = grant_of(start.value(), expectation.key)["alias"].text();
  const json::Node grant = start["plan"]["grants"][alias];
  views::CopyOptions options{.label = expectation.value,
                             .hide = json::unescaped(grant["hide"]),
                             .skip_ignored = grant["skip_ignored"].boolean_or(false),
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

std::string Expectation::require_of(const receipt::Receipt& start,
                                    const receipt::Receipt& exit) const {
  std::string wanted(sys::trim(value));  // as annotations are
  std::string hint =
      key == "process"
          ? "; its user, working directory, variables, private mounts or stdin are others"
          : "";
  if (const auto digest = typed_digest(value); digest && !sys::contains(kTextKeys, key)) {
    wanted = digest->text();
  } else if (key.starts_with(kInputPrefix)) {
    wanted = measure_checkout(start.predicate(), *this).text();
    hint = fmt::format(
        "; {} must be the tree that the run began with, without the patch. Ignored files and empty "
        "directories count, unless the policy's path has \"skip_ignored\": true",
        value);
  }
  const json::Value& found =
      recorded(start.predicate().value(), exit.predicate().value(), key, wanted);
  if (found.is_null()) {
    sys::fail("expected {}, and the run has none", wanted);
  }
  if (found.text() != wanted) {
    sys::fail("expected {}, and the run has {}{}", wanted, found.text(), hint);
  }
  return wanted;
}

}  // namespace runwax::changes
