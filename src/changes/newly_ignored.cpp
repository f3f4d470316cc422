#include "newly_ignored.hpp"

#include <algorithm>
#include <map>
#include <vector>

#include "runwax/policy/patterns.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::changes {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
// Bytes of rules, times the paths that they are tried on.
constexpr uint64_t kMaxMatchingWork = uint64_t{1} << 32;
// Parsed rules take some fifty times the room of their text.
constexpr size_t kMaxRuleBytes = size_t{1} << 20;

bool is_plain_class(std::string_view members) {
  members.remove_prefix(members.starts_with('!') || members.starts_with('^') ? 1 : 0);
  for (size_t at = 1; at + 1 < members.size(); ++at) {
    if (members[at] == '-' && (members[at - 1] < '0' || members[at - 1] > members[at + 1])) {
      return false;
    }
  }
  return !members.empty() && members.find_first_of("/[\\") == kNowhere;
}

// Whether git and `Patterns` surely read the line alike. Nobody writes the others by accident.
bool is_plain_rule(std::string_view line) {
  if (line.starts_with('#')) {
    return true;
  }
  for (size_t open = line.find('['); open != kNowhere; open = line.find('[', open + 1)) {
    const size_t close = line.find(']', open);
    if (close == kNowhere || !is_plain_class(line.substr(open + 1, close - open - 1))) {
      return false;
    }
  }
  // In a path, git lets the stars of `a**/b` match several directories.
  const size_t stars = line.find_first_of("*?[\\");
  const bool has_joined_stars = stars != kNowhere && stars > (line.starts_with('!') ? 1 : 0) &&
                                line[stars - 1] != '/' && line.substr(stars).starts_with("**") &&
                                line.find('/') != kNowhere;
  return !has_joined_stars && line.find("//") == kNowhere && line.find("\\/") == kNowhere;
}

bool can_be_judged(const FileChange& change) {
  if (!change.excerpt || change.new_mode == Mode::kSymlink) {
    return false;
  }
  // git skips a byte-order mark only in the first line, so moving one changes a rule.
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  const std::string before = change.excerpt->lines(" -");
  const std::string after = change.excerpt->lines(" +");
  const bool moves_mark = change.excerpt->lines(" ").find(kMark) != kNowhere &&
                          before.starts_with(kMark) != after.starts_with(kMark);
  const std::string shown = before + "\n" + after;
  const std::vector<std::string_view> lines = sys::split(shown, '\n');
  return !moves_mark && std::all_of(lines.begin(), lines.end(), is_plain_rule);
}

// What one section does to a .gitignore, for a git that minds case or for one that does not.
class RuleChange {
 public:
  RuleChange(const Excerpt& excerpt, bool shows_all, bool folds_case)
      : shows_all_(shows_all), folds_case_(folds_case) {
    added_ = policy::Patterns::from_file(spelled(excerpt.lines("+")));
    shown_ = policy::Patterns::from_file(spelled(excerpt.lines(" +")));
    const std::string removed = spelled(excerpt.lines("-"));
    std::string exceptions;
    for (const std::string_view line : sys::split(sys::without_byte_order_mark(removed), '\n')) {
      exceptions += line.starts_with('!') ? std::string(line) + "\n" : "";
    }
    lost_exceptions_ = policy::Patterns::from_file(exceptions);
  }

  [[nodiscard]] bool hides(std::string_view given, bool is_directory) const {
    const std::string path = spelled(given);
    const std::optional<bool> now = shown_.verdict(path, is_directory);
    // A line that the patch does not show may overrule an exception that it does.
    const bool still_excepted = shows_all_ && now == false;
    return (now == true && added_.match(path, is_directory)) ||
           (lost_exceptions_.verdict(path, is_directory).has_value() && !still_excepted);
  }

 private:
  [[nodiscard]] std::string spelled(std::string_view text) const {
    return folds_case_ ? sys::lower_case(text) : std::string(text);
  }

  bool shows_all_;
  bool folds_case_;
  policy::Patterns added_;
  policy::Patterns shown_;
  policy::Patterns lost_exceptions_;
};

class IgnoreChanges {
 public:
  void add(const FileChange& change) {
    Directory& directory = directories_[without_case(views::parent_of(change.path))];
    const size_t bytes = change.excerpt ? change.excerpt->hunks.size() + 1 : 0;
    rule_bytes_ += bytes;
    directory.bytes += bytes;
    if (!change.excerpt || rule_bytes_ > kMaxRuleBytes || !can_be_judged(change)) {
      directory.hides_all = true;
      return;
    }
    for (const bool folds_case : {false, true}) {
      directory.rules.emplace_back(*change.excerpt, change.whole_result().has_value(), folds_case);
    }
  }

  bool hide(std::string_view path) {
    for (std::string_view above = path; !above.empty() && !directories_.empty();) {
      above = views::parent_of(above);
      const auto found = directories_.find(without_case(above));
      if (found != directories_.end() && hides(found->second, views::relative_to(above, path))) {
        return true;
      }
    }
    return false;
  }

 private:
  struct Directory {
    std::vector<RuleChange> rules;
    size_t bytes = 0;
    bool hides_all = false;
  };

  bool hides(const Directory& directory, std::string_view file) {
    for (std::string_view path = file; !path.empty(); path = views::parent_of(path)) {
      work_ += directory.bytes + path.size();
      if (directory.hides_all || work_ > kMaxMatchingWork ||
          std::any_of(directory.rules.begin(), directory.rules.end(), [&](const RuleChange& rule) {
            return rule.hides(path, /*is_directory=*/path.size() < file.size());
          })) {
        return true;
      }
    }
    return false;
  }

  std::map<std::string, Directory> directories_;
  size_t rule_bytes_ = 0;
  uint64_t work_ = 0;
};

}  // namespace

std::set<std::string_view> newly_ignored(std::span<const FileChange> changes) {
  IgnoreChanges rules;
  for (const FileChange& change : changes) {
    if (change.is_ignore_file()) {
      rules.add(change);
    }
  }
  std::set<std::string_view> paths;
  for (const FileChange& change : changes) {
    if (change.old_mode == Mode::kAbsent && rules.hide(change.path)) {
      paths.insert(change.path);
    }
  }
  return paths;
}

}  // namespace runwax::changes
