#include "rewrite.hpp"

#include <algorithm>

#include "runwax/digest/digest.hpp"
#include "runwax/git/settings.hpp"
#include "runwax/git/trailer.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::git {
namespace {

std::string_view message_of(std::string_view commit) {
  const size_t end = commit.find("\n\n");
  return end == std::string_view::npos ? "" : commit.substr(end + 2);
}

// The whole line, if there is one.
std::string header_of(std::string_view commit, std::string_view start) {
  for (const std::string& line : words_of(commit.substr(0, commit.find("\n\n")))) {
    if (line.starts_with(start)) {
      return line + "\n";
    }
  }
  return "";
}

bool has_root_author(std::string_view commit) {
  return !header_of(commit, fmt::format("author {} ", kRootAuthor)).empty();
}

// A filter may print anything. These two results need no trust in it.
bool stands_for(const Git& git, const std::string& blob, int content) {
  sys::check(::lseek(content, 0, SEEK_SET), "rewind a file");
  const std::string pointer =
      fmt::format("version https://git-lfs.github.com/spec/v1\noid {}\nsize {}\n",
                  digest::of_file(content).text(), sys::stat_fd(content).st_size);
  return git.line({"hash-object", "--no-filters", "--stdin"}, pointer) == blob ||
         git.hash_file({"--no-filters"}, content) == blob;
}

}  // namespace

Rewriter::Rewriter(Git host, Git git, std::string prefix, bool needs_filters)
    : host_(std::move(host)),
      git_(std::move(git)),
      prefix_(std::move(prefix)),
      filters_(filter_names(parse_settings(host_.run({"config", "--list", "--show-scope", "-z"})))),
      needs_filters_(needs_filters) {}

void Rewriter::begin_at(const std::string& root, const std::string& base) {
  counterparts_[root] = base;
  base_ = base;
}

void Rewriter::name_runs(const std::vector<RunOfLine>& runs, const std::string& excluded) {
  for (const RunOfLine& run : runs) {
    last_run_ = run.id;
    // A later run may have thrown that commit away.
    if (&run != &runs.back() && !run.head.empty() && !git_.resolve({run.head})[0].empty()) {
      for (const std::string& id :
           words_of(git_.run({"rev-list", "--stdin"}, excluded + run.head + "\n"))) {
        earlier_runs_.try_emplace(id, run.id);
      }
    }
  }
}

std::string Rewriter::counterpart_of(const std::string& commit) const {
  const auto found = counterparts_.find(commit);
  return found == counterparts_.end() ? commit : found->second;
}

std::map<std::string, std::string> Rewriter::select_filtered(const Words& paths) const {
  auto selected = find_filtered(git_, paths, Attributes::kOfIndex);
  selected.merge(find_filtered(host_, paths));
  std::erase_if(selected, [&](const auto& one) {
    const bool is_missing = !sys::contains(filters_, one.second);
    if (is_missing && (needs_filters_ || one.second.starts_with("git-crypt"))) {
      sys::fail(
          "{} needs the filter {}, which this repository lacks; nothing was made. Unlock the "
          "repository, or install the filter",
          sys::printable(one.first), sys::quoted(one.second));
    }
    return is_missing;
  });
  return selected;
}

Git Rewriter::requiring_filters() const {
  Words required;
  for (const std::string& name : filters_) {
    required.push_back(fmt::format("filter.{}.required=true", name));
  }
  return git_.with_settings(required);
}

std::string Rewriter::clean(const std::string& path, const std::string& filter, int content) {
  // hash-object reads no attributes from the index, so check-attr must not either.
  Git git =
      requiring_filters().with({"GIT_INDEX_FILE=" + make_temporary_directory("index") + "/none"});
  // The host may have another branch checked out, whose attributes say nothing of the path.
  if (find_filtered(git, {path})[path] != filter) {
    const std::string attributes = make_temporary_directory("attributes") + "/all";
    sys::replace_file(AT_FDCWD, attributes, fmt::format("* -text filter={}\n", filter), 0644);
    git = git.with_settings({"core.attributesFile=" + attributes});
    if (find_filtered(git, {path})[path] != filter) {
      sys::fail(
          "your checkout's attributes keep the filter {} from {}; check out the run's base first",
          sys::quoted(filter), sys::printable(path));
    }
  }
  std::string blob = git.hash_file({"-w", "--path=" + path}, content);
  if (!stands_for(git_, blob, content)) {
    filtered_.insert(path);
  }
  return blob;
}

std::string Rewriter::make_tree(const std::string& commit, const std::string& from,
                                const std::string& onto) {
  git_.run({"read-tree", onto.empty() ? "--empty" : onto});
  std::string records;
  std::map<std::string, ChangedPath> files;
  Words paths;
  Words ids;
  for (const ChangedPath& change : list_changes_between(git_, from, commit)) {
    const std::string path = views::child_path(prefix_, change.path);
    records += index_record(change.new_mode, change.new_id, path);
    if (change.new_mode.starts_with("100")) {
      files[paths.emplace_back(path)] = change;
      ids.push_back(change.new_id);
    }
  }
  // A blob that the host has is clean already.
  ids = host_.resolve(ids);
  Words unknown;
  for (size_t at = 0; at < ids.size(); ++at) {
    if (ids[at].empty()) {
      unknown.push_back(paths[at]);
    }
  }
  git_.run({"update-index", "-z", "--index-info"}, std::exchange(records, ""));
  for (const auto& [path, filter] : select_filtered(unknown)) {
    const ChangedPath& file = files.at(path);
    const sys::Fd content = sys::make_memory_file();
    git_.run_between({"cat-file", "blob", file.new_id}, sys::make_memory_file().get(),
                     content.get());
    records += index_record(file.new_mode, clean(path, filter, content.get()), path);
  }
  git_.run({"update-index", "-z", "--index-info"}, records);
  return git_.line({"write-tree", "--missing-ok"});
}

std::string Rewriter::make_tree_and_parents(const std::string& commit,
                                            std::span<const std::string> parents,
                                            std::string_view text) {
  // Only a stash's commit of untracked files would lack the rest of the repository.
  if (parents.empty() && !base_.empty() && !message_of(text).starts_with("untracked files on ")) {
    const std::string own =
        git_.try_run({"rev-parse", "--verify", base_ + ":" + prefix_}).value_or("");
    const Words others =
        has_root_author(text) ? words_of(git_.run({"rev-parse", base_ + "^@"})) : Words();
    return fmt::format("tree {}\n{}", make_tree(commit, std::string(sys::trim(own)), base_),
                       as_lines(others, "parent "));
  }
  const std::string first = parents.empty() ? "" : parents[0];
  return fmt::format("tree {}\n{}", make_tree(commit, first, counterpart_of(first)),
                     parent_lines(parents));
}

std::string Rewriter::parent_lines(std::span<const std::string> parents) const {
  std::string lines;
  for (const std::string& parent : parents) {
    lines += fmt::format("parent {}\n", counterpart_of(parent));
  }
  return lines;
}

void Rewriter::rewrite_commit(const Words& commit_and_parents, bool keeps_tree) {
  const std::string& commit = commit_and_parents.at(0);
  const std::string old = git_.run({"cat-file", "commit", commit});
  const auto parents = std::span(commit_and_parents).subspan(1);
  std::string text = keeps_tree ? header_of(old, "tree ") + parent_lines(parents)
                                : make_tree_and_parents(commit, parents, old);
  // An amend of the first commit keeps its author, and may keep its message.
  const bool is_amended = !base_.empty() && has_root_author(old);
  if (old.starts_with(text + "author ") && !is_amended && last_run_.empty()) {
    return;
  }
  const std::string model = is_amended ? git_.run({"cat-file", "commit", base_}) : old;
  const std::string& worded =
      message_of(old) == fmt::format("{}{}\n", kRootMessage, base_) ? model : old;
  // A signature would no longer hold.
  text +=
      header_of(model, "author ") + header_of(old, "committer ") + header_of(worded, "encoding ");
  const std::string& run = earlier_runs_.contains(commit) ? earlier_runs_.at(commit) : last_run_;
  text.append("\n").append(run.empty() ? std::string(message_of(worded))
                                       : with_trailer(message_of(worded), run));
  // The workload's own git may have been less strict about an author than the host's is.
  counterparts_[commit] =
      git_.line({"hash-object", "-w", "--literally", "-t", "commit", "--stdin"}, text);
  if (!run.empty()) {
    named_.push_back({counterparts_[commit], run, commit, take_filtered().size()});
  }
}

// A merge may bring an attribute and a path together, so each of these is asked about all paths.
bool Rewriter::meets_filter(const Words& commits, const Words& paths) const {
  return !find_filtered(host_, paths).empty() ||
         std::ranges::any_of(commits, [&](const std::string& commit) {
           git_.run({"read-tree", commit});
           return !find_filtered(git_, paths, Attributes::kOfIndex).empty();
         });
}

std::set<std::string> Rewriter::rewrite(const std::string& revisions) {
  std::vector<Words> commits;
  Words ids;
  for (const std::string& line : words_of(git_.run(
           {"rev-list", "--topo-order", "--reverse", "--parents", "--stdin"}, revisions))) {
    ids.push_back(commits.emplace_back(words_of(line, ' ')).at(0));
  }
  std::set<std::string> paths;
  for (const std::vector<ChangedPath>& changes : list_changes(git_, ids)) {
    for (const ChangedPath& change : changes) {
      paths.insert(views::child_path(prefix_, change.path));
    }
  }
  // Unless one of them changes attributes, they have those of the commits that they stand on.
  const bool changes_attributes = std::ranges::any_of(
      paths, [](const std::string& path) { return views::name_of(path) == ".gitattributes"; });
  const std::set<std::string> own(ids.begin(), ids.end());
  std::set<std::string> asked = changes_attributes ? own : std::set<std::string>();
  for (const Words& commit : commits) {
    std::ranges::copy_if(commit, std::inserter(asked, asked.end()), [&](const std::string& id) {
      return !own.contains(id) || commit.size() == 1;
    });
  }
  const bool keeps_trees =
      prefix_.empty() && !meets_filter({asked.begin(), asked.end()}, {paths.begin(), paths.end()});
  if (!keeps_trees || !last_run_.empty()) {
    for (const Words& commit : commits) {
      rewrite_commit(commit, keeps_trees);
    }
  }
  return paths;
}

}  // namespace runwax::git
