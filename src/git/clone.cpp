#include "runwax/git/clone.hpp"

#include <set>

#include "runwax/git/survey.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::git {
namespace {

constexpr std::chrono::seconds kPatienceWithClone{20};
// git prints none shorter, and a branch may well be called 1234.
constexpr size_t kLeastShortIdSize = 7;

bool is_bare(int directory) {
  return !sys::try_stat(directory, ".git") && sys::try_stat(directory, "HEAD") &&
         sys::try_stat(directory, "objects") && sys::try_stat(directory, "refs");
}

bool is_short_id(const Git& git, const std::string& name) {
  return name.size() >= kLeastShortIdSize && !is_object_id(name) &&
         name.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos &&
         !git.run({"rev-parse", "--disambiguate=" + name}).empty();
}

}  // namespace

HostRepository find_clone() {
  const auto program = find_git();
  if (!program) {
    sys::fail("git is not installed");
  }
  const sys::Fd here = sys::open_directory(AT_FDCWD, ".");
  if (is_bare(here.get())) {
    return host_repository(*program, here.get(), here.get(), here.get());
  }
  const auto found = locate(here.get(), views::kAnywhere, "this directory");
  if (!found || !found->directories) {
    sys::fail("this directory is in no git repository; run the gate in a clone");
  }
  return found->on_host(*program);
}

Git open_clone(const HostRepository& clone) {
  Git git = Git::isolated(clone.program, clone.own_directory)
                .with({"GIT_GRAFT_FILE=" + make_temporary_directory("grafts") + "/none"})
                .with_settings({"core.useReplaceRefs=false", "core.commitGraph=false"});
  git.patience = kPatienceWithClone;
  if (git.line({"rev-parse", "--is-shallow-repository"}) != "false") {
    sys::fail("the clone is shallow, so its history cannot be checked; `git fetch --unshallow`");
  }
  return git;
}

std::string resolve_commit(const Git& git, const std::string& name) {
  // git prefers a tag to a branch, and whoever can push may have made a tag called `main`.
  const std::string ref = name.substr(0, name.find_first_of("~^@:"));
  Words names{name + "^{commit}"};
  for (const char* folder : {"refs/", "refs/tags/", "refs/heads/", "refs/remotes/"}) {
    names.push_back(folder + ref);
  }
  names.push_back("refs/remotes/" + ref + "/HEAD");
  const Words ids = name.find('\n') == std::string::npos ? git.resolve(names) : Words{""};
  if (ids[0].empty()) {
    sys::fail("{} is no commit of this clone", sys::quoted(name));
  }
  std::set<std::string> meanings(ids.begin() + 1, ids.end());
  meanings.erase("");
  if (meanings.size() > 1 && !is_object_id(ref) && !ref.starts_with("refs/")) {
    sys::fail("several refs are called {}; give the whole name, such as refs/heads/{}",
              sys::quoted(ref), ref);
  }
  if (!meanings.empty() && is_short_id(git, ref)) {
    sys::fail("{} is a short id and a ref too; give the whole id, or the ref's whole name",
              sys::quoted(ref));
  }
  return ids[0];
}

void for_each_commit(const Git& git, const std::string& base, const std::string& tip,
                     const std::function<void(const std::string& id)>& take) {
  Git lister = git;
  lister.patience.reset();  // it waits for us
  std::string line;
  lister.run_into({"rev-list", "--topo-order", "--reverse", "--stdin"},
                  fmt::format("{}\n^{}\n", tip, base), [&](std::string_view piece) {
                    for (const char letter : piece) {
                      if (letter == '\n') {
                        take(std::exchange(line, {}));
                      } else {
                        line += letter;
                      }
                    }
                  });
}

}  // namespace runwax::git
