#include "runwax/git/survey.hpp"

#include <algorithm>

#include "rules.hpp"
#include "runwax/cell/helper.hpp"
#include "runwax/git/commits.hpp"
#include "runwax/git/settings.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/slow_step.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/ignore.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::git {
namespace {

// A filter may have gigabytes to read, but one that waits for a passphrase must not hang a start.
constexpr std::chrono::minutes kTimeToSurvey{5};
constexpr std::chrono::seconds kPatience{20};

// This runs in the cell.
class Surveyor {
 public:
  Surveyor(const HostRepository& repository, const std::string& prefix)
      : repository_(repository), prefix_(prefix), git_(repository.git()) {
    git_.directory = sys::join_path(repository.top, prefix);
    git_.patience = kPatience;
  }

  Survey run(Extent extent) {
    Survey survey;
    try {
      read_settings(git_);
      survey.index = git_.run({"ls-files", "-z", "--stage", "-v"});
      list_untracked(git_, survey);
    } catch (const sys::Error& error) {
      return without_repository(error.what());
    }
    try {
      if (extent == Extent::kWhole) {
        describe_state(survey);
      }
    } catch (const sys::Error& error) {
      survey.failure = error.what();
    }
    return survey;
  }

 private:
  void read_settings(const Git& git) {
    settings_ = parse_settings(git.run({"config", "--list", "--show-scope", "-z"}));
  }

  void list_untracked(const Git& git, Survey& survey) const {
    survey.untracked = git.run({"ls-files", "-z", "--others", "--exclude-standard"});
    const bool is_ignored = !prefix_.empty() && survey.untracked.empty() &&
                            git.try_run({"check-ignore", "--quiet", "--no-index", "../" + name()});
    survey.excludes = is_ignored ? "*"
                                 : users_rules("core.excludesfile", "ignore", RuleKind::kIgnore) +
                                       info_rules("exclude", RuleKind::kIgnore) +
                                       rules_above(".gitignore", RuleKind::kIgnore);
  }

  [[nodiscard]] std::string name() const { return std::string(views::name_of(prefix_)); }

  // The ignore rules still hold, so git is asked with an empty repository in its place.
  Survey without_repository(const std::string& failure) {
    const std::string empty = make_temporary_directory("empty");
    make_empty_repository(empty, /*sha256=*/false);
    sys::check(
        ::symlink((repository_.common_directory + "/info").c_str(), (empty + "/info").c_str()),
        "link to the repository's rules");
    if (const Setting* own = find_setting(settings_, "core.excludesfile")) {
      sys::replace_file(AT_FDCWD, empty + "/config", format_setting(own->key, own->value), 0600);
    }
    const Git git = git_.with({"GIT_DIR=" + empty});
    if (settings_.empty()) {
      read_settings(git);
    }
    Survey survey{.failure = failure};
    list_untracked(git, survey);
    return survey;
  }

  void describe_state(Survey& survey) const {
    survey.refs = list_refs(git_, prefix_.empty() ? Words{"refs/heads", "refs/tags", "refs/remotes",
                                                          "refs/notes", "refs/replace"}
                                                  : Words{});
    survey.config = config_for_view(settings_, !prefix_.empty());
    survey.attributes = users_rules("core.attributesfile", "attributes", RuleKind::kAttributes) +
                        rules_above(".gitattributes", RuleKind::kAttributes);
    survey.last_attributes = info_rules("attributes", RuleKind::kAttributes);
    survey.filters = as_lines(filter_names(settings_));
    survey.filtered = list_filtered(survey.index);
    Git with_filters = git_.with({"GIT_NO_REPLACE_OBJECTS=1"});
    with_filters.patience.reset();
    // git-lfs would keep what it cleans in the repository, which is read-only here.
    const auto status =
        with_filters.with_settings({"lfs.storage=" + make_temporary_directory("lfs")})
            .try_run({"status", "--porcelain", "-z", "-uno", "--no-renames",
                      "--ignore-submodules=dirty", "."});
    survey.status = status ? "" : kUnknownStatus;
    for (const std::string& record : words_of(status.value_or(""), '\0')) {
      survey.status.append(record, 0, 3).append(views::relative_to(prefix_, record.substr(3)));
      survey.status.push_back('\0');
    }
  }

  [[nodiscard]] std::string list_filtered(const std::string& index) const {
    const Words names = filter_names(settings_);
    Words paths;
    for (const IndexEntry& entry : parse_index(names.empty() ? "" : std::string_view(index))) {
      paths.emplace_back(entry.path);
    }
    std::string filtered;
    for (const auto& [path, filter] : find_filtered(git_, paths)) {
      filtered += sys::contains(names, filter) ? path + '\0' : "";
    }
    return filtered;
  }

  static std::string read_beneath(const std::string& directory, std::string_view path) {
    const sys::Fd root = sys::try_open(AT_FDCWD, directory, O_PATH | O_DIRECTORY);
    return views::try_read_regular(root.get(), path, views::kMaxIgnoreBytes).value_or("");
  }

  [[nodiscard]] std::string variable(const std::string& name) const {
    const auto found = std::ranges::find_if(
        git_.environment, [&](const std::string& one) { return one.starts_with(name + "="); });
    return found == git_.environment.end() ? "" : found->substr(name.size() + 1);
  }

  // The text goes into the view, so a repository's own config may name only a file of its worktree.
  [[nodiscard]] std::string users_rules(std::string_view key, const std::string& name,
                                        RuleKind kind) const {
    const Setting* const setting = find_setting(settings_, key);
    const std::string base = variable("XDG_CONFIG_HOME");
    std::string path = (base.empty() ? "~/.config" : base) + "/git/" + name;
    path = setting != nullptr ? setting->value : path;
    path = sys::resolve_path(repository_.top,
                             path.starts_with("~/") ? variable("HOME") + path.substr(1) : path);
    if (setting != nullptr && setting->is_local) {
      path = sys::clean_path(path);
      return sys::path_within(path, repository_.top)
                 ? rules_for(prefix_, read_beneath("/", path.substr(1)), kind)
                 : "";
    }
    const sys::Fd file = sys::try_open(AT_FDCWD, path, O_RDONLY | O_NONBLOCK);
    return file ? rules_for(prefix_, sys::read_all(file.get(), views::kMaxIgnoreBytes), kind) : "";
  }

  [[nodiscard]] std::string info_rules(const std::string& name, RuleKind kind) const {
    return rules_for(prefix_, read_beneath(repository_.common_directory, "info/" + name), kind);
  }

  // From the top down, since a later line wins.
  [[nodiscard]] std::string rules_above(std::string_view file, RuleKind kind) const {
    std::string rules;
    for (std::string_view above = prefix_; !above.empty();) {
      above = views::parent_of(above);
      rules.insert(0,
                   rules_for(views::relative_to(above, prefix_),
                             read_beneath(repository_.top, views::child_path(above, file)), kind));
    }
    return rules;
  }

  const HostRepository& repository_;
  const std::string& prefix_;
  Git git_;
  Settings settings_;
};

// git too passes over what a stranger has put in a directory above, such as /tmp.
bool can_be_trusted(const struct stat& git, const struct stat& directory) {
  return git.st_uid == directory.st_uid || git.st_uid == 0 || directory.st_uid == 0;
}

}  // namespace

HostRepository Location::on_host(const std::string& program) const {
  return host_repository(program, top.get(), (directories ? directories->own : top).get(),
                         (directories ? directories->common : top).get());
}

std::optional<Location> locate(int directory, int origin, std::string_view label) {
  const struct stat start = sys::stat_fd(directory);
  const std::string path = sys::path_of(directory);
  sys::Fd top = sys::duplicate(directory);
  for (std::string above = path;; above = sys::parent_path(above)) {
    struct stat git{};
    if (::fstatat(top.get(), ".git", &git, 0) == 0 &&
        (above == path || can_be_trusted(git, start))) {
      auto found = views::find_git_directories(top.get(), "",
                                               views::origin_if_above(top.get(), origin), label);
      const std::string prefix(views::relative_to(above.substr(1), path.substr(1)));
      if (views::in_git(prefix)) {
        return std::nullopt;
      }
      if (found || above == path) {
        return Location{std::move(top), prefix, std::move(found)};
      }
    }
    top = sys::try_open(top.get(), "..", O_PATH | O_DIRECTORY);
    if (above == "/" || !top || sys::stat_fd(top.get()).st_dev != start.st_dev) {
      return std::nullopt;
    }
  }
}

Survey survey(const HostRepository& repository, const std::string& prefix, Extent extent,
              const Words& private_directories) {
  const sys::SlowStep step("asking git about", "the source");
  return cell::run<Survey>(repository.cell(private_directories), kTimeToSurvey,
                           [&] { return Surveyor(repository, prefix).run(extent); });
}

std::vector<IndexEntry> parse_index(std::string_view listing) {
  constexpr size_t kModeAt = 2;
  constexpr size_t kIdAt = 9;
  std::vector<IndexEntry> entries;
  for (const std::string_view record : sys::split(listing, '\0')) {
    const size_t tab = record.find('\t');
    if (tab == std::string_view::npos || tab < kIdAt + 2 ||
        !is_object_id(record.substr(kIdAt, tab - kIdAt - 2))) {
      sys::fail("git ls-files does not list the index as it should");
    }
    entries.push_back({record[0], record.substr(kModeAt, kIdAt - kModeAt - 1),
                       record.substr(kIdAt, tab - kIdAt - 2), record.substr(tab + 1),
                       record.substr(kModeAt)});
  }
  return entries;
}

std::vector<Ref> parse_refs(std::string_view lines) {
  std::vector<Ref> refs;
  for (const std::string_view line : sys::split(lines, '\n')) {
    Words fields = words_of(line, ' ');
    fields.resize(3);
    if (!is_object_id(fields[0]) && fields[0] != kUnborn) {
      sys::fail("git does not list the refs as it should");
    }
    refs.push_back({fields[0] == kUnborn ? "" : fields[0], fields[1], fields[2]});
  }
  return refs;
}

std::string list_refs(const Git& git, const Words& patterns) {
  const Words names{"HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"};
  const Words ids = git.resolve(names);
  const std::string branch = git.try_run({"symbolic-ref", "--quiet", "HEAD"}).value_or("\n");
  if (ids[0].empty() && (branch == "\n" || git.try_run({"rev-parse", "--verify", "HEAD"}))) {
    sys::fail("HEAD names no commit that the repository has");
  }
  std::string lines = fmt::format("{} HEAD {}", ids[0].empty() ? kUnborn : ids[0], branch);
  if (patterns.empty()) {
    return lines;
  }
  for (size_t index = 1; index < names.size(); ++index) {
    lines += ids[index].empty() ? "" : fmt::format("{} {}\n", ids[index], names[index]);
  }
  Words arguments{"for-each-ref", "--format=%(objectname) %(refname) %(symref)"};
  arguments.insert(arguments.end(), patterns.begin(), patterns.end());
  return lines + git.run(arguments);
}

}  // namespace runwax::git
