#include "runwax/changes/git_helper.hpp"

#include <malloc.h>
#include <sys/prctl.h>

#include "runwax/changes/protected.hpp"
#include "runwax/git/commits.hpp"
#include "runwax/sys/socket.hpp"

namespace runwax::changes {
namespace {

constexpr std::chrono::minutes kTimeToList{10};
constexpr std::chrono::hours kTimeToBundle{1};
constexpr std::chrono::seconds kTimeInSave{30};
constexpr size_t kMaxHistoryBytes = size_t{64} << 10;
constexpr size_t kMaxComplaintBytes = 1000;
constexpr size_t kMostPathsNamed = 20;
constexpr size_t kMaxNamedPathBytes = 256;
// Beyond the disk limit: a subdirectory's bundle has its first commit too, and objects are packed.
constexpr uint64_t kGrowthWhenUnpacked = 8;

// It comes with the descriptor of the file to write.
struct GitOrder {
  static constexpr int kVersion = 1;

  bool bundles = false;  // otherwise it lists
};

Mode mode_in_commit(std::string_view octal) {
  return static_cast<Mode>(sys::parse_number<uint32_t>(octal, 8).value_or(0));
}

// Beside the usual ones: what a patch could not hold, and a submodule's commit.
void add_protected(const RetainedView& view, const git::Git& git,
                   const std::vector<git::ChangedPath>& changed, std::set<std::string>& paths) {
  const Input& input = view.input;
  std::vector<FileChange> changes;
  for (const git::ChangedPath& one : changed) {
    FileChange change{views::child_path(input.prefix, one.path), mode_in_commit(one.old_mode),
                      mode_in_commit(one.new_mode), one.old_id, one.new_id};
    if (change.new_mode == Mode::kSymlink) {
      change.excerpt = Excerpt::of_link(git.run({"cat-file", "blob", one.new_id}));
    }
    if (!can_be_patched(change.path, change.new_mode) || one.new_mode == git::kSubmoduleMode ||
        input.hidden.cover(one.path, /*is_directory=*/false) ||
        input.copied_ignored.contains(one.path) || input.ignored_files.contains(one.path)) {
      paths.insert(change.path);
    }
    changes.push_back(std::move(change));
  }
  for (std::string& path : protected_in_commit(changes, {view.protect, input.prefix})) {
    paths.insert(std::move(path));
  }
}

// In any file, name or message of any commit.
std::vector<std::string> find_secrets_in_bundle(const git::Bundled& bundled, int bundle,
                                                Secrets secrets) {
  std::set<std::string> found;
  if (!secrets.empty()) {
    const auto read_objects = [&](const Sink& sink) {
      bundled.git->run_into({"cat-file", "--batch", "--buffer"}, git::as_lines(bundled.objects),
                            sink);
    };
    find_secrets(secrets, {.read = read_objects}, found);
    const auto header_size = static_cast<uint64_t>(git::read_bundle_header(bundle).size);
    find_secrets(secrets, Content::of_range(bundle, 0, header_size), found);
  }
  return {found.begin(), found.end()};
}

receipt::History make_history(const RetainedView& view, int bundle, Secrets secrets) {
  const git::Bundled bundled = git::bundle_commits(view.repositories, bundle);
  const std::string& first = view.repositories.main()->head;
  receipt::History history{.head = json::unless_default(bundled.head == first ? "" : bundled.head)};
  if (!bundled.git) {
    return history;
  }
  receipt::Commits commits{
      .count = bundled.commits.size(),
      .elsewhere = bundled.elsewhere,
      .secrets = find_secrets_in_bundle(bundled, bundle, secrets),
      .root = json::unless_default(view.repositories.is_subdirectory ? first : "")};
  std::set<std::string> paths;
  for (const auto& changed : git::list_changes(*bundled.git, bundled.commits)) {
    add_protected(view, *bundled.git, changed, paths);
  }
  // A path may hold the value, and the commits pass nowhere anyway.
  for (const std::string& path : commits.secrets.empty() ? paths : std::set<std::string>()) {
    if (commits.protected_.size() < kMostPathsNamed) {
      commits.protected_.push_back(path.substr(0, kMaxNamedPathBytes));
    }
  }
  history.commits = std::move(commits);
  return history;
}

}  // namespace

struct GitHelper::Answer {
  receipt::History history;
  json::IfSet<std::string> damage;
  json::IfSet<std::string> failure;
};

GitHelper::GitHelper(const RetainedView& view, Moment moment, const git::Words& private_directories,
                     uint64_t max_bytes, Secrets secrets)
    : view_(view),
      moment_(moment),
      mounts_(view.mounts.at(static_cast<size_t>(moment))),
      secrets_(secrets),
      process_(std::array{mounts_.view->get(), mounts_.shared.get()},
               [&] { serve(private_directories, max_bytes); }) {}

// This alone runs in the helper.
void GitHelper::serve(const git::Words& private_directories, uint64_t max_bytes) const {
  ::prctl(PR_SET_NAME, "runwax-git");
  sys::Received order = sys::receive_with_fds(STDIN_FILENO, PIPE_BUF);
  cell::Cell bounds = git::narrow_cell(view_.repositories.program, private_directories);
  bounds.mounts = {{mounts_.view->get(), view_.repositories.view},
                   {mounts_.shared.get(), mounts_.shared_target}};
  bounds.reads_any_file = true;
  if (max_bytes < UINT64_MAX / kGrowthWhenUnpacked) {
    bounds.file_size = max_bytes * kGrowthWhenUnpacked;
  }
  cell::enter(bounds);
  const sys::Fd temporary = sys::open_directory(AT_FDCWD, cell::kTemporaryDirectory);
  for (; !order.bytes.empty(); order = sys::receive_with_fds(STDIN_FILENO, PIPE_BUF)) {
    Answer answer;
    try {
      if (json::deserialize<GitOrder>("the order", order.bytes).bundles) {
        answer.history = make_history(view_, order.fds.at(0).get(), secrets_);
      } else {
        const git::Listing listed = git::list_view(view_.repositories, view_.input);
        sys::write_all(order.fds.at(0).get(), listed.text());
        if (!listed.all(git::Mark::kDamaged).empty()) {
          answer.damage =
              sys::join(listed.all(git::Mark::kComplaint), "; ").substr(0, kMaxComplaintBytes);
        }
      }
    } catch (const std::exception& error) {
      answer.failure = error.what();
    }
    order.fds.clear();
    for (const std::string& name : sys::list_directory(temporary.get())) {
      sys::remove_tree(temporary.get(), name);
    }
    ::malloc_trim(0);
    cell::reply(answer);
  }
}

GitHelper::Answer GitHelper::ask(bool bundles, int file, std::chrono::seconds timeout) {
  is_lost_ = true;
  process_.send(GitOrder{bundles}, std::array{file});
  auto answer =
      process_.receive<Answer>(moment_ == Moment::kLive ? kTimeInSave : timeout, kMaxHistoryBytes);
  is_lost_ = false;
  if (answer.failure) {
    sys::fail("{}", sys::printable(*answer.failure));
  }
  return answer;
}

std::optional<std::string> GitHelper::list(int listing) {
  return ask(/*bundles=*/false, listing, kTimeToList).damage;
}

receipt::History GitHelper::bundle(int file) {
  receipt::History history = ask(/*bundles=*/true, file, kTimeToBundle).history;
  const auto is_id = [](const json::IfSet<std::string>& id) {
    return !id || git::is_object_id(*id);
  };
  if (history.git_error || !is_id(history.head) ||
      (history.commits && !is_id(history.commits->root))) {
    sys::fail("it does not reply as it should");
  }
  if (history.commits) {
    require_known(secrets_, history.commits->secrets);
    history.commits->digest = digest_of_file(file);
  }
  return history;
}

}  // namespace runwax::changes
