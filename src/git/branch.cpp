#include "runwax/git/branch.hpp"

#include <algorithm>

#include "rewrite.hpp"
#include "runwax/cell/helper.hpp"
#include "runwax/git/trailer.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"
#include "runwax/views/ignore.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::git {
namespace {

constexpr std::chrono::hours kTimeToBranch{1};
constexpr std::string_view kTags = "refs/tags/";

// `Branched`, as a cell gives it.
struct BranchedTexts {
  std::string refs;
  std::string refused;
  std::string in_submodules;
  std::string protected_;
  std::string carried;
  std::string commits;
};

std::string format_made(const MadeCommit& made) {
  return fmt::format("{} {} {} {}\n", made.id, made.run, made.filtered, made.source);
}

// New objects stay out of the repository until all is well, and plain text of an encrypted file for
// good.
Git in_quarantine(const Git& host, const std::string& common_directory) {
  const std::string objects = make_temporary_directory("objects");
  make_temporary_directory("objects/pack");
  make_temporary_directory("objects/info");
  sys::create_file(AT_FDCWD, objects + "/info/alternates", common_directory + "/objects\n", 0644);
  return host.with({"GIT_OBJECT_DIRECTORY=" + objects,
                    "GIT_INDEX_FILE=" + make_temporary_directory("index") + "/index"});
}

// This runs in the cell.
class Brancher {
 public:
  Brancher(const HostRepository& repository, const BranchOrder& order)
      : order_(order),
        host_(repository.git()
                  .with({"GIT_NO_REPLACE_OBJECTS=1"})
                  .with_settings({"core.filemode=true", "core.safecrlf=false",
                                  "core.sparseCheckout=false", "core.splitIndex=false",
                                  "index.sparse=false"})),
        git_(in_quarantine(host_, repository.common_directory)),
        rewriter_(host_, git_, order.prefix, order.needs_filters) {}

  BranchedTexts run() {
    if (!host_.try_run({"check-ref-format", std::string(kBranches) + order_.name}) ||
        order_.name == "HEAD" || order_.name.starts_with('-')) {
      sys::fail("git takes no branch named {}", sys::quoted(order_.name));
    }
    const std::vector<Ref> bundled = take_commits();
    const std::string head = rewriter_.counterpart_of(order_.head);
    const std::string tip = commit_the_rest(head);
    judge_the_rest(head, tip);
    if (tip != head) {
      made_.push_back(tip);
    }
    const Words carried = find_carried();
    answer_.carried = as_records(carried);
    if (!answer_.refused.empty() || !std::ranges::all_of(carried, order_.may_carry)) {
      return answer_;
    }
    add_ref(std::string(kBranches) + order_.name, tip);
    for (const Ref& ref : bundled) {
      const std::string id = rewriter_.counterpart_of(git_.resolve({ref.id + "^{commit}"})[0]);
      const bool is_tag = ref.name.starts_with(kTags);
      if (is_tag || id != head) {
        add_ref(fmt::format("{}{}-{}", is_tag ? kTags : kBranches, order_.name, short_name(ref)),
                id);
      }
    }
    publish();
    return answer_;
  }

 private:
  void require_commits(Words commits) const {
    std::erase(commits, "");
    const Words found = host_.resolve(commits);
    for (size_t at = 0; at < commits.size(); ++at) {
      if (found[at].empty()) {
        sys::fail("the repository lacks commit {}, on which the run's work stands; fetch it",
                  commits[at]);
      }
    }
  }

  std::vector<Ref> take_commits() {
    require_commits({order_.base});
    if (order_.bundle < 0) {
      require_commits({order_.head});
      return {};
    }
    require_commits(read_bundle_header(order_.bundle).prerequisites);
    const BundleHeader header = unbundle(git_, order_.bundle);
    std::string revisions = as_lines(header.prerequisites, "^");
    if (!order_.root.empty()) {
      rewriter_.begin_at(order_.root, order_.base);
      // After an amend, the bundle lacks it.
      revisions += git_.resolve({order_.root})[0].empty() ? "" : "^" + order_.root + "\n";
    }
    rewriter_.name_runs(order_.runs, revisions);
    for (const Ref& ref : header.refs) {
      revisions += ref.id + "\n";
    }
    changed_ = rewriter_.rewrite(revisions);
    for (const std::string& id : words_of(git_.run({"rev-list", "--stdin"}, revisions))) {
      made_.push_back(rewriter_.counterpart_of(id));
    }
    for (const MadeCommit& made : rewriter_.named()) {
      answer_.commits += format_made(made);
    }
    return header.refs;
  }

  void judge_the_rest(const std::string& head, const std::string& tip) {
    std::set<std::string> in_patch;
    for (const FinalFile& file : order_.files) {
      in_patch.insert(file.path);
    }
    std::vector<ChangedPath> others = list_changes_between(git_, head, tip);
    std::erase_if(others, [&](const ChangedPath& one) { return in_patch.contains(one.path); });
    const Words protected_paths = order_.find_protected(git_, others);
    answer_.protected_ = as_records(protected_paths);
    if (order_.is_refused) {
      changed_.merge(in_patch);
      for (const ChangedPath& one : others) {
        changed_.insert(one.path);
      }
      find_refused(protected_paths);
    }
  }

  // Each commit counts, since a push also publishes what a later one takes out again.
  [[nodiscard]] Words find_carried() const {
    if (!order_.was_uncommitted) {
      return {};
    }
    // A merge or an amend repeats these, and they are nobody's uncommitted work.
    std::map<std::string, std::string> in_base;
    for (const ChangedPath& file : list_changes_between(git_, "", order_.base)) {
      in_base[file.path] = file.new_mode + file.new_id;
    }
    std::set<std::string> paths;
    for (const std::vector<ChangedPath>& changes : list_changes(git_, made_)) {
      for (const ChangedPath& one : changes) {
        const std::string version = one.new_mode == kNoMode ? "" : one.new_mode + one.new_id;
        if (order_.was_uncommitted(one.path) && version != in_base[one.path]) {
          paths.insert(one.path);
        }
      }
    }
    return {paths.begin(), paths.end()};
  }

  // A checkout replaces an ignored file, such as the real .env, without a word.
  void find_refused(const Words& protected_paths) {
    const std::set<std::string> known(protected_paths.begin(), protected_paths.end());
    const Words listed = words_of(
        host_.run({"ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"}),
        '\0');
    const std::set<std::string> ignored(listed.begin(), listed.end());
    for (const std::string& path : changed_) {
      std::string_view above = views::parent_of(path);
      while (!above.empty() && !ignored.contains(std::string(above)) &&
             !ignored.contains(std::string(above) + "/")) {
        above = views::parent_of(above);
      }
      const bool replaces =
          ignored.contains(path) || ignored.contains(path + "/") ||
          ignored.contains(std::string(above)) ||
          (!above.empty() && sys::try_stat(AT_FDCWD, sys::join_path(host_.directory, path)));
      answer_.refused +=
          replaces || known.contains(path) || order_.is_refused(path) ? path + '\0' : "";
    }
  }

  void write_content(const FinalFile& file, int destination) const {
    views::read_range(order_.contents, file.offset, file.size,
                      [&](std::string_view bytes) { sys::write_all(destination, bytes); });
  }

  [[nodiscard]] std::string records_of_undone(const std::string& head) const {
    const std::set<std::string> undone(order_.undone.begin(), order_.undone.end());
    std::string records;
    for (const ChangedPath& change :
         list_changes_between(git_, order_.base, undone.empty() ? order_.base : head)) {
      records += undone.contains(change.path)
                     ? index_record(change.old_mode, change.old_id, change.path)
                     : "";
    }
    return records;
  }

  std::vector<FinalFile> files_outside_submodules() {
    const std::string index = git_.run({"ls-files", "-z", "--stage", "-v"});
    std::set<std::string_view> submodules;
    for (const IndexEntry& entry : parse_index(index)) {
      if (entry.is_submodule()) {
        submodules.insert(entry.path);
      }
    }
    std::vector<FinalFile> files;
    for (const FinalFile& file : order_.files) {
      std::string_view above = views::parent_of(file.path);
      while (!above.empty() && !submodules.contains(above)) {
        above = views::parent_of(above);
      }
      if (above.empty()) {
        files.push_back(file);
      } else {
        answer_.in_submodules += file.path + '\0';
      }
    }
    return files;
  }

  // Those that the host has not committed held for the run too. git finds the others in the index.
  void lend_attributes(const Words& paths, const std::string& worktree) const {
    const Words tracked = words_of(git_.run({"ls-files", "-z", "--", "*.gitattributes"}), '\0');
    std::set<std::string> wanted;
    for (std::string_view path : paths) {
      while (!path.empty()) {
        path = views::parent_of(path);
        wanted.insert(views::child_path(path, ".gitattributes"));
      }
    }
    for (const FinalFile& file : order_.files) {
      wanted.erase(file.path);
    }
    const sys::Fd top = sys::open_directory(AT_FDCWD, host_.directory);
    for (const std::string& path : wanted) {
      const auto text = views::try_read_regular(top.get(), path, views::kMaxIgnoreBytes);
      if (text && !sys::contains(tracked, path)) {
        sys::create_file(AT_FDCWD, sys::join_path(worktree, path), *text, 0600);
      }
    }
  }

  // Ordinary files go through a worktree of ours, so that git converts their line ends.
  void stage(const std::vector<FinalFile>& files) {
    Words paths;
    for (const FinalFile& file : files) {
      if (S_ISREG(file.mode)) {
        paths.push_back(file.path);
      }
    }
    const auto filtered = rewriter_.select_filtered(paths);
    Git staging = rewriter_.requiring_filters().with(
        {"GIT_WORK_TREE=" + make_temporary_directory("worktree")});
    staging.directory = make_temporary_directory("worktree");
    const std::string nothing(git_.line({"hash-object", "--stdin"}).size(), '0');
    std::string records;
    Words ordinary;
    for (const FinalFile& file : files) {
      if (file.mode == 0) {
        records.insert(0, index_record("0", nothing, file.path));
      } else if (S_ISLNK(file.mode) || filtered.contains(file.path)) {
        const sys::Fd content = sys::make_memory_file();
        write_content(file, content.get());
        records += index_record(
            fmt::format("{:o}", file.mode),
            S_ISLNK(file.mode) ? git_.hash_file({"-w"}, content.get())
                               : rewriter_.clean(file.path, filtered.at(file.path), content.get()),
            file.path);
      } else {
        const std::string place = sys::join_path(staging.directory, file.path);
        sys::make_directories(sys::parent_path(place), 0755);
        write_content(
            file,
            sys::open_file(AT_FDCWD, place, O_WRONLY | O_CREAT, file.mode & ACCESSPERMS).get());
        ordinary.push_back(file.path);
      }
    }
    git_.run({"update-index", "-z", "--index-info"}, records);
    lend_attributes(ordinary, staging.directory);
    staging.run({"update-index", "--add", "--replace", "-z", "--stdin"}, as_records(ordinary));
    std::ignore = rewriter_.select_filtered(ordinary);  // the attributes may be among them
  }

  // The patch also has those that the run had committed already.
  uint64_t count_filtered(const std::string& from, const std::string& to) {
    const std::set<std::string> filtered = rewriter_.take_filtered();
    return static_cast<uint64_t>(
        std::ranges::count_if(list_changes_between(git_, filtered.empty() ? to : from, to),
                              [&](const ChangedPath& one) { return filtered.contains(one.path); }));
  }

  // Gives `head` if the run left nothing uncommitted. The same run always gives the same commit.
  std::string commit_the_rest(const std::string& head) {
    git_.run({"read-tree", head.empty() ? "--empty" : head});
    const std::string before = git_.line({"write-tree", "--missing-ok"});
    git_.run({"update-index", "-z", "--index-info"}, records_of_undone(head));
    stage(files_outside_submodules());
    const std::string tree = git_.line({"write-tree", "--missing-ok"});
    if (tree == before) {
      return head;
    }
    const std::string date = fmt::format("@{} +0000", order_.time);
    Git author = git_.with({"GIT_AUTHOR_DATE=" + date, "GIT_COMMITTER_DATE=" + date});
    if (!git_.with_settings({"user.useConfigOnly=true"}).try_run({"var", "GIT_COMMITTER_IDENT"})) {
      author = author.with_settings({"user.name=runwax", "user.email=runwax@localhost"});
    }
    const std::string run = order_.runs.empty() ? "" : order_.runs.back().id;
    std::string id = author.line(
        head.empty() ? Words{"commit-tree", tree} : Words{"commit-tree", "-p", head, tree},
        run.empty() ? order_.message : with_trailer(order_.message, run));
    answer_.commits += run.empty() ? "" : format_made({id, run, "", count_filtered(before, tree)});
    return id;
  }

  void add_ref(std::string name, const std::string& id) {
    while (std::ranges::count(refs_, name, &Ref::name) > 0) {
      name += '-';
    }
    if (!id.empty()) {
      answer_.refs += fmt::format("{} {}\n", id, name);
      refs_.push_back({id, std::move(name)});
    }
  }

  void publish() const {
    std::string tips;
    std::string updates;
    for (const Ref& ref : refs_) {
      const auto present = host_.try_run({"show-ref", "--verify", "--hash", ref.name});
      if (present && sys::trim(*present) != ref.id) {
        sys::fail("{} exists, and is another commit; nothing was made. Give another name",
                  ref.name);
      }
      tips += ref.id + "\n";
      updates += present ? "" : fmt::format("create {} {}\n", ref.name, ref.id);
    }
    const std::string objects = git_.run(
        {"rev-list", "--objects", "--missing=allow-promisor", "--stdin", "--not", "--all"}, tips);
    if (order_.dry_run) {
      return;
    }
    if (!objects.empty()) {
      const sys::Fd pack = sys::make_memory_file();
      git_.run_between({"pack-objects", "--quiet", "--stdout"},
                       sys::make_memory_file(objects).get(), pack.get());
      sys::check(::lseek(pack.get(), 0, SEEK_SET), "rewind a pack");
      host_.run_between({"index-pack", "--stdin"}, pack.get(), sys::make_memory_file().get());
    }
    host_.run({"update-ref", "-m", "runwax branch", "--stdin"}, updates);
  }

  const BranchOrder& order_;
  Git host_;
  Git git_;
  Rewriter rewriter_;
  std::set<std::string> changed_;  // by any commit
  Words made_;                     // the commits
  std::vector<Ref> refs_;
  BranchedTexts answer_;
};

}  // namespace

HostRepository host_repository(const Location& repository) {
  const auto program = find_git();
  if (!program || !repository.directories) {
    sys::fail("{}", program ? "git cannot read the repository" : "git is not installed");
  }
  return repository.on_host(*program);
}

Branched make_branches(const Location& repository, const BranchOrder& order,
                       const Words& private_directories) {
  const HostRepository host = host_repository(repository);
  cell::Cell cell = host.cell(private_directories);
  cell.writable = {host.common_directory};
  const auto texts =
      cell::run<BranchedTexts>(cell, kTimeToBranch, [&] { return Brancher(host, order).run(); },
                               {order.bundle, order.contents});
  Branched branched{parse_refs(texts.refs), words_of(texts.refused, '\0'),
                    words_of(texts.in_submodules, '\0'), words_of(texts.protected_, '\0'),
                    words_of(texts.carried, '\0')};
  for (const std::string& line : words_of(texts.commits)) {
    Words fields = words_of(line, ' ');
    fields.resize(4);
    branched.commits.push_back(
        {fields[0], fields[1], fields[3], sys::parse_number<uint64_t>(fields[2]).value_or(1)});
  }
  return branched;
}

}  // namespace runwax::git
