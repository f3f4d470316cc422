#include "runwax/views/direct.hpp"

#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <map>
#include <mutex>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/git_paths.hpp"
#include "runwax/views/repository.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::views {
namespace {

class Surveyor {
 public:
  Surveyor(int source, std::string_view label) : source_(source), label_(label) {}

  std::vector<Shield> run() {
    if (in_git(sys::path_of(source_))) {
      refuse("", "lies in a .git", "grant the worktree");
    }
    if (struct statvfs mount{};
        ::fstatvfs(source_, &mount) != 0 || (mount.f_flag & ST_RDONLY) != 0) {
      refuse("", "is on a read-only filesystem", "make that writable");
    }
    if (const struct stat status = sys::stat_fd(source_); !S_ISDIR(status.st_mode)) {
      require_unprivileged("", status.st_mode);
      return {};
    }
    list_tree(source_, {.label = label_, .keep = [&](const Entry& entry) { return visit(entry); }});
    shield_what_git_uses();
    std::vector<Shield> shields;
    for (const auto& [path, read_only] : shields_) {
      if (!lies_in_read_only(path)) {
        shields.push_back({path, read_only});
      }
    }
    return shields;
  }

 private:
  bool visit(const Entry& entry) {
    if (name_of(entry.path) == ".git") {
      shield_repository(entry);
      return false;
    }
    if (name_of(entry.path) == "HEAD") {
      shield_if_bare(std::string(parent_of(entry.path)));
    }
    if (entry.is_file()) {
      require_unprivileged(entry.path, entry.permissions);
    }
    return entry.is_directory();
  }

  void require_unprivileged(const std::string& path, mode_t mode) const {
    const std::string place = sys::fd_path(source_) + (path.empty() ? "" : "/" + path);
    const auto ask = path.empty() ? ::getxattr : ::lgetxattr;
    if ((mode & (S_ISUID | S_ISGID)) != 0) {
      refuse(path, "has a setuid or setgid bit", "chmod ug-s it");
    }
    if (ask(place.c_str(), "security.capability", nullptr, 0) >= 0 || errno == EOVERFLOW) {
      refuse(path, "has a file capability", "remove that with setcap -r");
    }
    if (errno != ENODATA && errno != ENOTSUP && errno != ENOENT) {
      refuse_unreadable(errno, label_, path);
    }
  }

  void shield_repository(const Entry& git) {
    if (git.kind == Kind::kSymlink) {
      refuse(git.path, "is a symlink, which cannot be made read-only", "use a gitdir file");
    }
    shield(git.path);
    const std::string_view worktree = parent_of(git.path);
    const sys::Fd holder = try_open_beneath(source_, worktree, O_PATH | O_DIRECTORY);
    const auto found = find_git_directories(holder.get(), worktree, kAnywhere, label_);
    if (found) {
      shield_if_inside(found->own.get(), git.path);
      shield_if_inside(found->common.get(), git.path);
    }
  }

  // Only a file or a directory that exists can be a mount point.
  void shield_what_git_uses() {
    std::set<std::string_view> worktrees;
    for (const auto& [path, read_only] : shields_) {
      worktrees.insert(read_only && name_of(path) == ".git" ? parent_of(path) : path);
    }
    std::set<std::string> used;
    try {
      used = paths_used_by_git(HostTree(source_), worktrees, GitScope::kRepository);
    } catch (const sys::Error& error) {
      sys::log_warning(error.what());
      refuse("", "has a git config that cannot be read", "mend that");
    }
    for (const std::string& path : used) {
      if (!path.empty() && try_open_beneath(source_, path, O_PATH)) {
        shield(path);
      }
    }
  }

  void shield_if_bare(const std::string& directory) {
    if (!sys::try_stat(source_, child_path(directory, "objects")) ||
        !sys::try_stat(source_, child_path(directory, "refs"))) {
      return;
    }
    if (directory.empty()) {
      refuse("", "is a bare repository", "grant a worktree of it");
    }
    shield(directory);
  }

  void shield_if_inside(int directory, const std::string& pointer) {
    const std::string root = sys::path_of(source_);
    const std::string path = sys::path_of(directory);
    if (path == root) {
      refuse(pointer, "makes the whole source a git directory", "grant a worktree of it");
    }
    if (sys::path_within(path, root)) {
      shield(path.substr(root.size() + 1));
    }
  }

  // A directory above it could otherwise be moved away, and another .git be made at its path.
  void shield(const std::string& path) {
    const std::scoped_lock lock(mutex_);
    shields_[path] = true;
    for (std::string_view above = parent_of(path); !above.empty(); above = parent_of(above)) {
      shields_.try_emplace(std::string(above), false);
    }
    if (shields_.size() > kMaxShields) {
      throw Refusal(code::kTooLarge,
                    fmt::format("{} needs more than {} mounts to guard its repositories", label_,
                                kMaxShields),
                    "grant a smaller directory, or ask for retain");
    }
  }

  [[nodiscard]] bool lies_in_read_only(std::string_view path) const {
    for (path = parent_of(path); !path.empty(); path = parent_of(path)) {
      if (shields_.at(std::string(path))) {
        return true;
      }
    }
    return false;
  }

  [[noreturn]] void refuse(std::string_view path, std::string_view fault,
                           std::string_view remedy) const {
    throw Refusal(code::kGrantSource,
                  fmt::format("{} is direct, and {} {}", label_,
                              path.empty() ? "its source" : sys::printable(path), fault),
                  fmt::format("{}, or ask for retain", remedy),
                  fmt::format("{} is direct, and an entry {}", label_, fault));
  }

  int source_;
  std::string label_;
  std::mutex mutex_;
  std::map<std::string, bool> shields_;
};

}  // namespace

std::vector<Shield> survey_direct_source(int source, std::string_view label) {
  return Surveyor(source, label).run();
}

}  // namespace runwax::views
