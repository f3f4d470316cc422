#include "runwax/git/commits.hpp"

#include <set>

#include "runwax/sys/error.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::git {
namespace {

constexpr uint64_t kMaxHeaderBytes = uint64_t{4} << 20;

std::vector<std::vector<ChangedPath>> run_diff(const Git& git, Words arguments,
                                               std::string_view input = {}) {
  arguments.insert(arguments.begin() + 1, {"-r", "-z", "--no-renames", "--ignore-submodules=none"});
  const std::string output = git.run(arguments, input);
  const std::vector<std::string_view> fields = sys::split(output, '\0');
  std::vector<std::vector<ChangedPath>> lists(1);
  for (size_t at = 0; at + 1 < fields.size(); ++at) {
    if (fields[at].starts_with(':')) {
      const Words parts = words_of(fields[at].substr(1), ' ');
      lists.back().push_back(
          {std::string(fields[++at]), parts.at(0), parts.at(1), parts.at(2), parts.at(3)});
    } else if (!lists.back().empty()) {
      lists.emplace_back();
    }
  }
  return lists;
}

}  // namespace

std::string short_name(const Ref& ref) {
  const size_t kind = ref.name.find('/') + 1;
  const size_t slash = ref.name.find('/', kind);
  return ref.name.substr(slash == std::string::npos ? kind : slash + 1);
}

BundleHeader read_bundle_header(int bundle) {
  const std::string text = views::read_text(bundle, 0, kMaxHeaderBytes);
  const size_t end = text.find("\n\n");
  if (end == std::string::npos) {
    sys::fail("the bundle has no header");
  }
  BundleHeader header{.size = static_cast<off_t>(end + 2)};
  for (const std::string& line : words_of(std::string_view(text).substr(0, end))) {
    const std::string first = line.substr(0, line.find(' '));
    if (is_object_id(first) && first != line) {
      header.refs.push_back({first, line.substr(first.size() + 1)});
    } else if (first.starts_with('-') && is_object_id(first.substr(1))) {
      header.prerequisites.push_back(first.substr(1));
    }
  }
  return header;
}

BundleHeader unbundle(const Git& git, int bundle) {
  BundleHeader header = read_bundle_header(bundle);
  sys::check(::lseek(bundle, header.size, SEEK_SET), "find the bundle's pack");
  git.run_between({"index-pack", "--stdin", "--fix-thin"}, bundle, sys::make_memory_file().get());
  return header;
}

std::vector<std::vector<ChangedPath>> list_changes(const Git& git, const Words& commits) {
  std::vector<Words> families;
  std::set<std::string> roots;
  for (const std::string& line :
       words_of(commits.empty() ? ""
                                : git.run({"rev-list", "--no-walk", "--parents", "--stdin"},
                                          as_lines(commits)))) {
    if (families.emplace_back(words_of(line, ' ')).size() == 1) {
      roots.insert(line);
    }
  }
  // A stash has its untracked files in a third parent, against which every other file is new.
  Words lines;
  for (Words& family : families) {
    if (family.size() == 4 && roots.contains(family.back())) {
      family.pop_back();
    }
    lines.push_back(sys::join(family, " "));
  }
  return run_diff(git, {"diff-tree", "-m", "--root", "--stdin"}, as_lines(lines));
}

std::string or_empty_tree(const Git& git, const std::string& commit) {
  return commit.empty() ? git.line({"hash-object", "-t", "tree", "--stdin"}) : commit;
}

std::vector<ChangedPath> list_changes_between(const Git& git, const std::string& from,
                                              const std::string& to) {
  if (from == to) {
    return {};
  }
  return run_diff(git, {"diff-tree", or_empty_tree(git, from), or_empty_tree(git, to)}).front();
}

std::vector<ChangedPath> list_staged(const Git& git, const std::string& commit) {
  return run_diff(git, {"diff-index", "--cached", commit}).front();
}

std::string index_record(std::string_view mode, std::string_view id, std::string_view path) {
  return fmt::format("{} {}\t{}{}", mode, id, path, '\0');
}

std::map<std::string, std::string> find_filtered(const Git& git, const Words& paths,
                                                 Attributes from) {
  const char* const source = from == Attributes::kOfIndex ? "--cached" : "--no-cached";
  const Words fields =
      paths.empty()
          ? Words()
          : words_of(git.run({"check-attr", source, "-z", "--stdin", "filter"}, as_records(paths)),
                     '\0');
  std::map<std::string, std::string> filtered;
  for (size_t at = 0; at + 2 < fields.size(); at += 3) {
    if (fields[at + 2] != "unspecified" && fields[at + 2] != "unset") {
      filtered[fields[at]] = fields[at + 2];
    }
  }
  return filtered;
}

}  // namespace runwax::git
