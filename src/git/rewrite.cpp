#include "rewrite.hpp"

#include "runwax/git/settings.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::git {

Rewriter::Rewriter(Git host, Git git, std::string prefix)
    : host_(std::move(host)),
      git_(std::move(git)),
      prefix_(std::move(prefix)),
      filters_(
          filter_names(parse_settings(host_.run({"config", "--list", "--show-scope", "-z"})))) {}

void Rewriter::equate(const std::string& commit, const std::string& counterpart) {
  counterparts_[commit] = counterpart;
}

std::string Rewriter::counterpart_of(const std::string& commit) const {
  const auto found = counterparts_.find(commit);
  return found == counterparts_.end() ? commit : found->second;
}

std::set<std::string> Rewriter::select_filtered(const Words& paths) const {
  std::set<std::string> selected;
  for (const auto& [path, filter] : find_filtered(host_, filters_.empty() ? Words() : paths)) {
    if (sys::contains(filters_, filter)) {
      selected.insert(path);
    }
  }
  return selected;
}

std::string Rewriter::clean(const std::string& path, int content) const {
  // Otherwise git stores the content as it is when a filter fails.
  Words required;
  for (const std::string& name : filters_) {
    required.push_back(fmt::format("filter.{}.required=true", name));
  }
  const sys::Fd id = sys::make_memory_file();
  sys::check(::lseek(content, 0, SEEK_SET), "rewind a file");
  git_.with_settings(required).run_between({"hash-object", "-w", "--stdin", "--path=" + path},
                                           content, id.get());
  return std::string(sys::trim(read_memory_file(id.get())));
}

std::string Rewriter::blob_for(const std::string& path, const ChangedPath& change) {
  // A blob that the host has is clean already.
  if (!filtered_.contains(path) || !change.new_mode.starts_with("100") ||
      !host_.resolve({change.new_id})[0].empty()) {
    return change.new_id;
  }
  const sys::Fd content = sys::make_memory_file();
  git_.run_between({"cat-file", "blob", change.new_id}, sys::make_memory_file().get(),
                   content.get());
  return clean(path, content.get());
}

std::string Rewriter::make_tree(const std::string& commit, const std::string& parent) {
  git_.run({"read-tree", parent.empty() ? "--empty" : counterpart_of(parent)});
  std::string records;
  for (const ChangedPath& change : list_changes_between(git_, parent, commit)) {
    const std::string path = views::child_path(prefix_, change.path);
    records += index_record(change.new_mode, blob_for(path, change), path);
  }
  git_.run({"update-index", "-z", "--index-info"}, records);
  return git_.line({"write-tree", "--missing-ok"});
}

void Rewriter::rewrite_commit(const Words& commit_and_parents) {
  const std::string& commit = commit_and_parents.at(0);
  const auto parents = std::span(commit_and_parents).subspan(1);
  std::string text = fmt::format("tree {}\n", make_tree(commit, parents.empty() ? "" : parents[0]));
  for (const std::string& parent : parents) {
    text += fmt::format("parent {}\n", counterpart_of(parent));
  }
  const std::string old = git_.run({"cat-file", "commit", commit});
  if (old.starts_with(text)) {
    return;
  }
  const size_t message = std::min(old.find("\n\n"), old.size());
  // A signature would no longer hold.
  for (const std::string& line : words_of(old.substr(0, message))) {
    if (line.starts_with("author ") || line.starts_with("committer ") ||
        line.starts_with("encoding ")) {
      text += line + "\n";
    }
  }
  text += old.substr(std::min(message + 1, old.size()));
  equate(commit, git_.line({"hash-object", "-w", "-t", "commit", "--stdin"}, text));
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
  filtered_ = select_filtered({paths.begin(), paths.end()});
  if (!prefix_.empty() || !filtered_.empty()) {
    for (const Words& commit : commits) {
      rewrite_commit(commit);
    }
  }
  return paths;
}

}  // namespace runwax::git
