#include <set>

#include "left_repository.hpp"
#include "runwax/git/commits.hpp"
#include "runwax/git/end_of_run.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/temporary.hpp"

namespace runwax::git {
namespace {

std::string ids_of(const std::vector<Ref>& refs) {
  std::string lines;
  for (const Ref& ref : refs) {
    lines += ref.id + "\n";
  }
  return lines;
}

void keep_those_with_new_commits(const Git& git, const std::string& old, std::vector<Ref>& refs) {
  std::erase_if(refs, [](const Ref& ref) { return ref.id.empty(); });
  const Words listed = words_of(git.run({"rev-list", "--stdin"}, ids_of(refs) + old));
  const std::set<std::string> commits(listed.begin(), listed.end());
  Words peeled;
  for (const Ref& ref : refs) {
    peeled.push_back(ref.id + "^{commit}");
  }
  peeled = git.resolve(peeled);
  std::vector<Ref> kept;
  for (size_t at = 0; at < refs.size(); ++at) {
    if (commits.contains(peeled[at])) {
      kept.push_back(refs[at]);
    }
  }
  refs = std::move(kept);
}

// Not by `git bundle`, which fails at a blob that a partial clone never fetched.
void write_bundle(const Git& git, const MadeRepository& made, const std::vector<Ref>& refs,
                  const std::string& excluded, int bundle) {
  std::string header =
      made.sha256 ? "# v3 git bundle\n@object-format=sha256\n" : "# v2 git bundle\n";
  std::string revisions = ids_of(refs);
  for (const std::string& line :
       words_of(git.run({"rev-list", "--boundary", "--stdin"}, revisions + excluded))) {
    if (line.starts_with('-')) {
      header += line + " \n";
      revisions += "^" + line.substr(1) + "\n";
    }
  }
  for (const Ref& ref : refs) {
    header += fmt::format("{} {}\n", ref.id, ref.name);
  }
  sys::write_all(bundle, header + "\n");
  git.run_between({"pack-objects", "--quiet", "--revs", "--stdout", "--delta-base-offset",
                   made.is_partial ? "--missing=allow-any" : "--thin"},
                  sys::make_memory_file(revisions).get(), bundle);
}

}  // namespace

Bundled bundle_commits(const ViewRepositories& repositories, const Work& work, int bundle) {
  const MadeRepository& made = *repositories.main();
  const LeftRepository left(repositories.program, repositories.view, made,
                            work ? Fifos::kRuledOut : Fifos::kUnknown);
  std::vector<Ref> refs = work ? *work : left.list_work();
  Bundled bundled{.head = refs[0].id.empty() ? made.head : refs[0].id};
  const std::string old = as_lines(made.tips, "^");
  const Git git = left.for_objects();
  keep_those_with_new_commits(git, old, refs);
  if (refs.empty()) {
    return bundled;
  }
  // The host lacks the one commit that a subdirectory begins with.
  write_bundle(git, made, refs, repositories.is_subdirectory ? "" : old, bundle);

  const Git& clean = bundled.git.emplace(left.as_it_began());
  const std::string tips = ids_of(unbundle(clean, bundle).refs);
  const std::string revisions = tips + old;
  bundled.objects =
      words_of(clean.run({"rev-list", "--objects", "--no-object-names",
                          made.is_partial ? "--missing=allow-any" : "--missing=error", "--stdin"},
                         repositories.is_subdirectory ? tips : revisions));
  bundled.commits = words_of(clean.run({"rev-list", "--stdin"}, revisions));
  const std::string reached = bundled.head.empty() ? "" : "^" + bundled.head + "\n";
  bundled.elsewhere = words_of(clean.run({"rev-list", "--stdin"}, revisions + reached)).size();
  return bundled;
}

}  // namespace runwax::git
