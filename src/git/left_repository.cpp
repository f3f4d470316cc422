#include "left_repository.hpp"

#include <algorithm>
#include <filesystem>

#include "runwax/git/commits.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::git {
namespace {

std::string read_first_line(const std::string& directory, const std::string& name) {
  const sys::Fd place = sys::try_open(AT_FDCWD, directory, O_PATH | O_DIRECTORY);
  const std::string text = views::try_read_regular(place.get(), name, PATH_MAX).value_or("");
  return text.substr(0, text.find('\n'));
}

bool exists(const std::string& path) {
  return sys::try_stat(AT_FDCWD, path).has_value();
}

Words names_in(const std::string& directory) {
  const sys::Fd opened = sys::try_open(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY);
  return opened ? sys::list_directory(opened.get()) : Words();
}

// git would wait at one for ever.
void require_no_fifo(const std::string& directory) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
    if (std::error_code dangling; entry.is_fifo(dangling)) {
      sys::fail("{} is a FIFO", entry.path().native());
    }
  }
}

}  // namespace

LeftRepository::LeftRepository(std::string program, std::string worktree,
                               const MadeRepository& made, Fifos fifos)
    : program_(std::move(program)), worktree_(std::move(worktree)), made_(made) {
  constexpr std::string_view kPointer = "gitdir: ";
  const std::string pointer = read_first_line(worktree_, ".git");
  left_ = sys::resolve_path(
      worktree_, pointer.starts_with(kPointer) ? pointer.substr(kPointer.size()) : ".git");
  if (!exists(left_ + "/.")) {
    sys::fail("{} is gone", left_);
  }
  if (fifos == Fifos::kUnknown) {
    require_no_fifo(left_);
  }
}

bool LeftRepository::is_linked_worktree() const {
  return exists(left_ + "/commondir");
}

std::string LeftRepository::make_directory(const Words& alternates) const {
  std::string own = make_temporary_directory(sys::random_name());
  make_empty_repository(own, made_.sha256, alternates);
  if (!made_.shallow.empty()) {
    sys::create_file(AT_FDCWD, own + "/shallow", made_.shallow, 0644);
  }
  return own;
}

std::string LeftRepository::make_directory_with(const Words& names) const {
  std::string own = make_directory(
      {made_.shared + "/objects",
       sys::resolve_path(left_, "./" + read_first_line(left_, "commondir")) + "/objects"});
  for (const std::string& name : names) {
    const std::string link = sys::join_path(own, name);
    if (exists(sys::join_path(left_, name))) {
      sys::make_directories(sys::parent_path(link), 0755);
      ::rmdir(link.c_str());
      sys::check(::symlink(sys::join_path(left_, name).c_str(), link.c_str()), "link to {}", name);
    }
  }
  return own;
}

Git LeftRepository::as_it_began() const {
  return Git::isolated(program_, make_directory({made_.shared + "/objects"}));
}

Git LeftRepository::for_objects() const {
  return Git::isolated(program_, make_directory_with({}));
}

Git LeftRepository::for_files() const {
  Words names = names_in(left_);
  std::erase_if(names, [](const std::string& name) { return !name.starts_with("sharedindex."); });
  names.insert(names.end(), {"index", "info/exclude", "info/attributes"});
  Git git =
      Git::isolated(program_, make_directory_with(names)).with({"GIT_WORK_TREE=" + worktree_});
  git.directory = worktree_;
  return git;
}

Git LeftRepository::for_refs() const {
  const bool has_table = exists(left_ + "/reftable");
  const std::string own =
      make_directory_with(has_table ? Words{"reftable"} : Words{"refs", "packed-refs", "logs"});
  // git takes no symlink for HEAD.
  sys::replace_file(AT_FDCWD, own + "/HEAD", read_first_line(left_, "HEAD") + "\n", 0644);
  if (has_table) {
    sys::write_all(sys::open_file(AT_FDCWD, own + "/config", O_WRONLY | O_APPEND).get(),
                   "refstorage = reftable\n");
  }
  return Git::isolated(program_, own);
}

Words LeftRepository::list_detached(const Git& git) const {
  constexpr std::string_view kLeaving = "checkout: moving from ";
  Words ids;
  for (const std::string& line : words_of(
           git.try_run({"log", "--walk-reflogs", "--format=%gs", "HEAD", "--"}).value_or(""))) {
    if (line.starts_with(kLeaving)) {
      ids.push_back(
          line.substr(kLeaving.size(), line.find(' ', kLeaving.size()) - kLeaving.size()));
    }
  }
  for (const std::string& name : names_in(left_ + "/worktrees")) {
    ids.push_back(read_first_line(sys::join_path(left_ + "/worktrees", name), "HEAD"));
  }
  std::erase_if(ids, std::not_fn(is_object_id));
  return ids;
}

std::map<std::string, std::string> LeftRepository::list_worktrees(
    const std::vector<Ref>& refs) const {
  std::map<std::string, std::string> worktrees;
  for (const std::string& name : names_in(left_ + "/worktrees")) {
    const std::string own = sys::join_path(left_ + "/worktrees", name);
    const std::string head = read_first_line(own, "HEAD");
    const auto branch =
        std::ranges::find_if(refs, [&](const Ref& ref) { return head == "ref: " + ref.name; });
    worktrees[sys::parent_path(sys::clean_path(sys::resolve_path(
        own, read_first_line(own, "gitdir"))))] = branch != refs.end() ? branch->id
                                                  : is_object_id(head) ? head
                                                                       : "";
  }
  return worktrees;
}

std::vector<Ref> LeftRepository::list_work() const {
  const Git git = for_refs();
  return complete_work(git, parse_refs(list_refs(git, {"refs/heads", "refs/tags", "refs/stash"})));
}

std::vector<Ref> LeftRepository::list_work(std::string& others) const {
  const Words own{"heads", "tags", "stash"};
  const Words copies{"remotes", "original", "bisect", "rewritten", "replace"};
  const Git git = for_refs();
  std::vector<Ref> work;
  for (Ref& ref : parse_refs(list_refs(git, {"refs"}))) {
    const Words parts = words_of(ref.name, '/');
    if (parts.size() < 2 || sys::contains(own, parts[1])) {
      work.push_back(std::move(ref));
    } else if (!sys::contains(copies, parts[1])) {
      others += ref.id + "\n";
    }
  }
  return complete_work(git, std::move(work));
}

std::vector<Ref> LeftRepository::complete_work(const Git& git, std::vector<Ref> refs) const {
  const bool has_stash =
      std::erase_if(refs, [](const Ref& ref) { return ref.name == "refs/stash"; });
  std::erase_if(refs, [](const Ref& ref) { return ref.is_of_unfinished_merge(); });
  size_t number = 0;
  for (const std::string& id :
       words_of(has_stash ? git.run({"rev-list", "--walk-reflogs", "refs/stash", "--"}) : "")) {
    refs.push_back({id, fmt::format("{}{}", kStashes, number++)});
  }
  number = 0;
  for (const std::string& id : list_detached(git)) {
    std::string reached;
    for (const Ref& ref : refs) {
      reached += ref.id.empty() ? "" : "^" + ref.id + "\n";
    }
    if (!git.try_run({"rev-list", "--max-count=1", "--stdin"}, id + "\n" + reached)
             .value_or("")
             .empty()) {
      refs.push_back({id, fmt::format("{}{}", kDetached, number++)});
    }
  }
  return refs;
}

}  // namespace runwax::git
