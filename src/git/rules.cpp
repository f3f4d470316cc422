#include "rules.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <set>
#include <vector>

#include "runwax/sys/text.hpp"

namespace runwax::git {
namespace {

// Each place in `globs` from which the pattern goes on, once it has passed through `names`.
std::set<size_t> places_after(const std::vector<std::string_view>& globs,
                              const std::vector<std::string_view>& names) {
  std::set<size_t> places{0};
  for (const std::string_view name : names) {
    std::set<size_t> next;
    for (size_t place : places) {
      for (; place < globs.size() && globs[place] == "**"; ++place) {
        next.insert(place);
      }
      if (place + 1 < globs.size() &&
          ::fnmatch(std::string(globs[place]).c_str(), std::string(name).c_str(), 0) == 0) {
        next.insert(place + 1);
      }
    }
    places = std::move(next);
  }
  return places;
}

// `before` and `after` stand around the pattern in its line.
std::string move_rule(std::string_view subdirectory, std::string_view before,
                      std::string_view pattern, std::string_view after) {
  const std::string_view bare = sys::trim(pattern);
  const bool is_anchored = bare.substr(0, bare.size() - 1).find('/') != std::string_view::npos;
  if (!is_anchored || subdirectory.empty()) {
    return fmt::format("{}{}{}\n", before, pattern, after);
  }
  const std::vector<std::string_view> globs = sys::split(bare, '/');
  std::string lines;
  for (const size_t place : places_after(globs, sys::split(subdirectory, '/'))) {
    const auto skipped = static_cast<size_t>(globs[place].data() - pattern.data());
    lines += fmt::format("{}/{}{}\n", before, pattern.substr(skipped), after);
  }
  return lines;
}

}  // namespace

std::string rules_for(std::string_view subdirectory, std::string_view text, RuleKind kind) {
  std::string rules;
  for (std::string_view line : sys::split(sys::without_byte_order_mark(text), '\n')) {
    line.remove_suffix(line.ends_with('\r') ? 1 : 0);
    line = kind == RuleKind::kAttributes ? sys::trim(line) : line;
    if (sys::trim(line).empty() || line.starts_with('#')) {
      continue;
    }
    const bool is_quoted = kind == RuleKind::kAttributes && line.starts_with('"');
    const size_t start = is_quoted || line.starts_with('!') ? 1 : 0;
    const size_t end = kind == RuleKind::kIgnore
                           ? line.size()
                           : std::min(line.find_first_of(is_quoted ? "\"" : " \t", 1), line.size());
    rules += move_rule(subdirectory, line.substr(0, start), line.substr(start, end - start),
                       line.substr(end));
  }
  return rules;
}

}  // namespace runwax::git
