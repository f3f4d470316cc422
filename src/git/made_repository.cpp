#include "runwax/git/made_repository.hpp"

#include <algorithm>

#include "filters.hpp"
#include "history.hpp"
#include "rewrite.hpp"
#include "rules.hpp"
#include "runwax/cell/helper.hpp"
#include "runwax/git/names.hpp"
#include "runwax/git/settings.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/slow_step.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/work.hpp"

namespace runwax::git {
namespace {

constexpr std::chrono::hours kTimeToPack{1};
constexpr size_t kMaxGitFileBytes = size_t{16} << 20;
// In the cell.
constexpr const char* kWork = "/work";
constexpr const char* kPacks = "/work/objects/pack";

// What the cell gives back, beside the index and the packs in its directory.
struct Packed {
  std::string head;
  std::string tips;
  std::string layers;
  std::string own_packs;  // what no layer holds: tags, and what is staged
};

void write_file(int directory, const std::string& path, std::string_view text) {
  for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
    ::mkdirat(directory, path.substr(0, end).c_str(), 0755);
  }
  sys::create_file(directory, path, text, 0644);
}

sys::Fd make_directory(int parent, const std::string& name, mode_t mode) {
  sys::check(::mkdirat(parent, name.c_str(), 0), "make {}", name);
  sys::check(::fchmodat(parent, name.c_str(), mode, 0), "open up {}", name);
  return sys::open_directory(parent, name);
}

bool is_plain_ref(std::string_view name) {
  return name.starts_with("refs/") && sys::clean_path(name) == name;
}

// git does not say how large they will be.
std::string describe_packs(int work) {
  uint64_t bytes = 0;
  if (const sys::Fd packs = views::try_open_beneath(work, "objects/pack", O_RDONLY | O_DIRECTORY)) {
    for (const std::string& name : sys::list_directory(packs.get())) {
      struct stat status{};
      ::fstatat(packs.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW);
      bytes += static_cast<uint64_t>(status.st_size);
    }
  }
  return bytes == 0 ? "" : views::describe_size(bytes) + " so far";
}

class Maker {
 public:
  Maker(const FoundRepository& found, const std::vector<sys::Fd>& objects, const SourceRules& rules,
        const RepositoryPlaces& places)
      : found_(found),
        directories_(found.location.directories.value()),
        objects_(objects),
        rules_(rules),
        places_(places),
        index_(parse_index(found.survey.index)),
        refs_(parse_refs(found.survey.refs)) {
    made_ = {.path = found.path,
             .shared = places.shared_target,
             .sha256 = found.survey.is_sha256(),
             .filtered = words_of(found.survey.filtered, '\0')};
    Words shallow = words_of(read_own(directories_.common, "shallow"));
    std::erase_if(shallow, std::not_fn(is_object_id));
    made_.shallow = is_subdirectory() ? "" : as_lines(shallow);
    const sys::Fd packs = views::try_open_beneath(objects.at(0).get(), "pack", O_RDONLY);
    for (const std::string& name : packs ? sys::list_directory(packs.get()) : Words()) {
      if (name.ends_with(".promisor")) {
        promised_.insert(name);
      }
    }
    made_.is_partial = !promised_.empty();
  }

  MadeRepository run(const site::PrivateDirectory& data) {
    const sys::Fd work = make_directory(places_.work, "cell", 0777);
    const sys::Fd packs =
        make_directory(make_directory(places_.shared, "objects", 0755).get(), "pack", 0755);
    const views::ProjectStore store(data, sys::path_of(directories_.common.get()));
    Layers layers = load_layers(
        store, digest::of_bytes(made_.shallow + digest::of_words(promised_).hex()).hex());
    const Packed packed = pack_in_cell(work.get(), layers);
    const sys::Fd new_packs = views::try_open_beneath(work.get(), "objects/pack", O_RDONLY);
    if (!is_subdirectory()) {
      share_layers(store, json::deserialize<Layers>("the layers", packed.layers), new_packs.get(),
                   packs.get());
    }
    for (const std::string& name : words_of(packed.own_packs)) {
      link_pack(new_packs.get(), packs.get(), name);
    }
    for (const std::string& name : made_.is_partial ? sys::list_directory(packs.get()) : Words()) {
      if (name.ends_with(".pack")) {
        write_file(packs.get(), name.substr(0, name.find('.')) + ".promisor", "");
      }
    }
    made_.head = packed.head;
    made_.tips = words_of(packed.tips);
    write_git_directory(work.get());
    return std::move(made_);
  }

 private:
  [[nodiscard]] bool is_subdirectory() const { return !found_.location.prefix.empty(); }

  static std::string read_own(const sys::Fd& directory, std::string_view path) {
    return views::try_read_regular(directory.get(), path, kMaxGitFileBytes).value_or("");
  }

  // The cell has the host's objects and none of its config, so a symlink there leads nowhere.
  [[nodiscard]] Packed pack_in_cell(int work, Layers& layers) const {
    cell::Cell cell = narrow_cell(found_.program, rules_.private_directories);
    act_as_owner(cell, directories_.own.get());
    std::vector<sys::Fd> mounts;
    Words alternates;
    for (const sys::Fd& directory : objects_) {
      mounts.push_back(sys::clone_mount(directory.get(), sys::Depth::kRecursive));
      alternates.push_back(fmt::format("/objects/{}", alternates.size()));
      cell.mounts.push_back({mounts.back().get(), alternates.back()});
    }
    mounts.push_back(sys::clone_mount(work, sys::Depth::kTop));
    cell.mounts.push_back({mounts.back().get(), kWork, /*writable=*/true});
    const sys::SlowStep step("packing the history of", rules_.copy.label,
                             [&] { return describe_packs(work); });
    return cell::run<Packed>(cell, kTimeToPack, [&] {
      make_empty_repository(kWork, made_.sha256, alternates);
      if (!made_.shallow.empty()) {
        write_file(AT_FDCWD, std::string(kWork) + "/shallow", made_.shallow);
      }
      Git git = Git::isolated(found_.program, kWork);
      git.directory = make_temporary_directory("worktree");
      write_index(git.with({"GIT_WORK_TREE=" + git.directory}));
      return is_subdirectory() ? pack_subdirectory(git) : pack_repository(git, layers);
    });
  }

  // By `git add -N`. Once such a file is deleted, only its absence from HEAD tells.
  [[nodiscard]] std::set<std::string_view> find_intended(const Git& git) const {
    std::set<std::string_view> intended;
    std::set<std::string_view> deleted;
    for (const std::string_view change : sys::split(found_.survey.status, '\0')) {
      if (change.starts_with(" A ") || change.starts_with(" D ")) {
        (change[1] == 'A' ? intended : deleted).insert(change.substr(3));
      }
    }
    const std::string empty = BlobHasher(0, made_.id_size()).finish();
    const std::string& head = refs_.at(0).id;
    for (const IndexEntry& entry : index_) {
      if (entry.id == empty && deleted.contains(entry.path) &&
          (head.empty() ||
           !git.try_run({"rev-parse", "--verify",
                         head + ":" + views::child_path(found_.location.prefix, entry.path)}))) {
        intended.insert(entry.path);
      }
    }
    return intended;
  }

  void write_index(const Git& git) const {
    const policy::Patterns hidden(rules_.copy.hide);
    const std::set<std::string_view> intended = find_intended(git);
    std::string records;
    std::map<std::string, std::string> marked;  // paths, by the flag that marks them
    for (const IndexEntry& entry : index_) {
      const std::string path = std::string(entry.path) + '\0';
      if (intended.contains(entry.path)) {
        write_file(AT_FDCWD, sys::join_path(git.directory, entry.path), "");
        git.run({"--literal-pathspecs", "add", "--intent-to-add", "--force", "--",
                 std::string(entry.path)});
        continue;
      }
      records.append(entry.record).push_back('\0');
      // Otherwise a hidden file would show as deleted, and the next commit would delete it.
      if (entry.is_skipped() ||
          (entry.flag != 'M' && hidden.cover(views::child_path(found_.path, entry.path), false))) {
        marked["--skip-worktree"] += path;
      } else if (entry.is_assumed_unchanged()) {
        marked["--assume-unchanged"] += path;
      }
    }
    git.run({"update-index", "-z", "--index-info"}, records);
    for (const auto& [flag, paths] : marked) {
      git.run({"update-index", flag, "-z", "--stdin"}, paths);
    }
  }

  [[nodiscard]] Words pack_options() const {
    return made_.is_partial ? Words{"--missing=allow-any"} : Words{};
  }

  [[nodiscard]] std::string pack_rest(const Git& git, const std::string& revisions) const {
    Words options = pack_options();
    options.emplace_back("--indexed-objects");
    return as_lines(write_packs(git, kPacks, options, revisions));
  }

  [[nodiscard]] Packed pack_repository(const Git& git, Layers& layers) const {
    Words ids;
    Words peeled;
    for (const Ref& ref : refs_) {
      if (!ref.id.empty()) {
        ids.push_back(ref.id);
        peeled.push_back(ref.id + "^{commit}");
      }
    }
    Words tips = git.resolve(peeled);
    std::erase(tips, "");
    std::ranges::sort(tips);
    tips.erase(std::ranges::unique(tips).begin(), tips.end());
    const std::string& head = refs_.at(0).id;
    pack_history(git, kPacks, pack_options(), tips, head, layers);
    const std::string checked_out = head.empty() ? "" : fmt::format("^{}^{{tree}}\n", head);
    return {head, as_lines(tips), json::serialize(layers),
            pack_rest(git, as_lines(ids) + as_lines(tips, "^") + checked_out)};
  }

  // One commit, since the real ones would tell of the rest of the repository.
  [[nodiscard]] Packed pack_subdirectory(const Git& git) const {
    const std::string& base = refs_.at(0).id;
    if (base.empty()) {
      return {.own_packs = pack_rest(git, "")};
    }
    const auto own = git.try_run({"rev-parse", "--verify", base + ":" + found_.location.prefix});
    const std::string tree = own ? std::string(sys::trim(*own)) : git.line({"mktree"});
    const std::string time =
        git.line({"rev-list", "--no-commit-header", "--format=%ct", "-1", base});
    const std::string head =
        git.line({"hash-object", "-w", "-t", "commit", "--stdin"},
                 fmt::format("tree {0}\nauthor {1} {2} +0000\ncommitter {1} {2} +0000\n\n{3}{4}\n",
                             tree, kRootAuthor, time, kRootMessage, base));
    return {.head = head, .tips = head, .own_packs = pack_rest(git, head + "\n")};
  }

  void write_refs(int git) const {
    const std::string& branch = refs_.at(0).target;
    write_file(git, "HEAD", (is_plain_ref(branch) ? "ref: " + branch : made_.head) + "\n");
    if (branch.empty()) {
      // `git status` looks here to say where HEAD is detached.
      write_file(
          git, "logs/HEAD",
          fmt::format("{0} {0} runwax <> 1 +0000\tcheckout: moving from {0} to {0}\n", made_.head));
    }
    std::string packed = is_subdirectory() && !made_.head.empty() && is_plain_ref(branch)
                             ? fmt::format("{} {}\n", made_.head, branch)
                             : "";
    for (const Ref& ref : std::span(refs_).subspan(1)) {
      if (ref.is_of_unfinished_merge()) {
        write_file(git, ref.name, ref.id + "\n");
      } else if (is_plain_ref(ref.name) && is_plain_ref(ref.target)) {
        write_file(git, ref.name, "ref: " + ref.target + "\n");
      } else {
        packed += fmt::format("{} {}\n", ref.id, ref.name);
      }
    }
    write_file(git, "packed-refs", packed);
  }

  void write_git_directory(int work) {
    const sys::Fd made = make_directory(places_.work, "made", 0755);
    const int git = made.get();
    write_refs(git);
    for (const char* name : {"refs", "refs/heads", "refs/tags", "hooks"}) {
      ::mkdirat(git, name, 0755);
    }
    if (views::try_open_regular(work, "index")) {
      sys::check(::renameat(work, "index", git, "index"), "take the index");
    }
    const Survey& survey = found_.survey;
    const FilterFiles filter = share_filtered_files(found_, index_, places_);
    made_.swapped = filter.swapped;
    write_file(places_.shared, "attributes", survey.attributes);
    write_file(git, "config",
               format_setting("core.repositoryformatversion", made_.sha256 ? "1" : "0") +
                   format_setting("core.attributesfile", made_.shared + "/attributes") +
                   survey.config + filter.config);
    write_file(git, "objects/info/alternates", made_.shared + "/objects\n");
    write_file(git, "info/exclude", survey.excludes);
    write_file(git, "info/attributes", survey.last_attributes + filter.attributes);
    if (!made_.shallow.empty()) {
      write_file(git, "shallow", made_.shallow);
    }
    if (survey.config.find("\tsparsecheckout = \"true\"") != std::string::npos) {
      write_file(
          git, "info/sparse-checkout",
          rules_for("", read_own(directories_.own, "info/sparse-checkout"), RuleKind::kIgnore));
    }
  }

  const FoundRepository& found_;
  const views::GitDirectories& directories_;
  const std::vector<sys::Fd>& objects_;
  const SourceRules& rules_;
  const RepositoryPlaces& places_;
  std::vector<IndexEntry> index_;
  std::vector<Ref> refs_;
  std::set<std::string> promised_;
  MadeRepository made_;
};

}  // namespace

MadeRepository make_repository(const FoundRepository& found, const std::vector<sys::Fd>& objects,
                               const SourceRules& rules, const RepositoryPlaces& places,
                               const site::PrivateDirectory& data) {
  return Maker(found, objects, rules, places).run(data);
}

void copy_git_directory(int made, int view, const std::string& path,
                        const views::CopyOptions& of_view, views::Entries& entries) {
  const sys::Fd worktree = views::try_open_beneath(view, path, O_PATH | O_DIRECTORY);
  const views::CopyOptions options{.label = of_view.label,
                                   .owner = of_view.owner,
                                   .disk_limit = of_view.disk_limit,
                                   .admit = of_view.admit};
  for (views::Entry& entry :
       views::copy_listed(made, views::list_tree(made, {}), worktree.get(), ".git", options)) {
    entry.path = views::child_path(views::child_path(path, ".git"), entry.path);
    entries.push_back(std::move(entry));
  }
}

}  // namespace runwax::git
