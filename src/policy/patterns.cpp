#include "runwax/policy/patterns.hpp"

#include <fnmatch.h>

#include "runwax/sys/text.hpp"
#include "wildcards.hpp"

// libgit2's ignore rules would not serve: they read the worktree and the host's configuration by
// path, and drop a `!name` whose counterpart is in another file, which git honours.
namespace runwax::policy {
namespace {

constexpr std::string_view kAnyDirectories = "**";

std::string_view without_trailing_blanks(std::string_view line) {
  size_t end = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '\\') {
      end = ++at + 1;
    } else if (line[at] != ' ') {
      end = at + 1;
    }
  }
  return line.substr(0, end);
}

bool name_matches(const std::string& glob, const std::string& name) {
  return ::fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

bool path_matches(std::span<const std::string> globs, std::span<const std::string_view> names) {
  return matches_wildcards(
      globs, names, [](const std::string& glob) { return glob == kAnyDirectories; },
      [](const std::string& glob, std::string_view name) {
        return name_matches(glob, std::string(name));
      });
}

}  // namespace

Patterns::Patterns(std::span<const std::string> lines) {
  for (const std::string& line : lines) {
    add(line);
  }
}

Patterns Patterns::from_file(std::string_view text) {
  Patterns patterns;
  for (const std::string_view line : sys::split(sys::without_byte_order_mark(text), '\n')) {
    patterns.add(line.substr(0, line.size() - (line.ends_with('\r') ? 1 : 0)));
  }
  return patterns;
}

std::string Patterns::literal(std::string_view path) {
  std::string pattern = "/";
  for (const char letter : path) {
    pattern.append(letter == '/' ? "" : "\\").push_back(letter);
  }
  return pattern;
}

std::vector<std::string> Patterns::ways_to(std::span<const std::string> lines) {
  std::vector<std::string> ways;
  for (const std::string& line : lines) {
    for (size_t end = line.find('/', 1); end != std::string::npos; end = line.find('/', end + 1)) {
      if (const std::string way = line.substr(0, end); !way.ends_with("**")) {
        ways.push_back("/" + way);
      }
    }
  }
  return ways;
}

void Patterns::add(std::string_view line) {
  line = without_trailing_blanks(line);
  if (line.starts_with('#')) {
    return;
  }
  Rule rule{.ruling = {++count_, line.starts_with('!')}};
  line.remove_prefix(rule.ruling.negated ? 1 : 0);
  rule.directories_only = line.ends_with('/');
  line.remove_suffix(rule.directories_only ? 1 : 0);
  rule.anchored = line.find('/') != std::string_view::npos;
  for (const std::string_view part : sys::split(line, '/')) {
    const bool only_stars = part.size() > 1 && part.find_first_not_of('*') == std::string::npos;
    rule.parts.emplace_back(only_stars ? kAnyDirectories : part);
  }
  if (rule.parts.empty()) {
    return;
  }
  if (line.find_first_of("*?[\\") == std::string_view::npos) {
    auto& [of_file, of_directory] = plain_[(rule.anchored ? "/" : "") + sys::join(rule.parts, "/")];
    of_file = rule.directories_only ? of_file : rule.ruling;
    of_directory = rule.ruling;
    return;
  }
  if (rule.parts.back() == kAnyDirectories) {
    rule.parts.emplace_back("*");  // `a/**` is all that is inside a, and not a itself
  }
  rules_.push_back(std::move(rule));
}

Patterns::Ruling Patterns::look_up(const std::string& key, bool is_directory) const {
  const auto found = plain_.find(key);
  return found == plain_.end() ? Ruling{} : found->second.at(is_directory ? 1 : 0);
}

std::optional<bool> Patterns::verdict(std::string_view path, bool is_directory) const {
  if (count_ == 0) {
    return std::nullopt;
  }
  const std::string name(path.substr(path.rfind('/') + 1));
  const Ruling by_name = look_up(name, is_directory);
  const Ruling by_path = look_up(std::string("/").append(path), is_directory);
  const Ruling plain = by_name.order > by_path.order ? by_name : by_path;
  const std::vector<std::string_view> names = sys::split(path, '/');
  for (auto rule = rules_.rbegin(); rule != rules_.rend() && rule->ruling.order > plain.order;
       ++rule) {
    if ((is_directory || !rule->directories_only) && name_matches(rule->parts.back(), name) &&
        (!rule->anchored || path_matches(rule->parts, names))) {
      return !rule->ruling.negated;
    }
  }
  return plain.order == 0 ? std::nullopt : std::optional(!plain.negated);
}

bool Patterns::cover(std::string_view path, bool is_directory) const {
  for (size_t end = path.size(); end != 0 && end != std::string_view::npos;
       end = path.rfind('/', end - 1)) {
    if (match(path.substr(0, end), is_directory || end != path.size())) {
      return true;
    }
  }
  return false;
}

}  // namespace runwax::policy
