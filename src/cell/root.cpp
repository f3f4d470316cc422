#include "root.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>

#include "runwax/cell/landlock.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/root.hpp"

namespace runwax::cell {
namespace {

constexpr uint64_t kToRun = landlock::kToRead | LANDLOCK_ACCESS_FS_EXECUTE;
constexpr uint64_t kScopes = landlock::kScopeAbstractSockets | landlock::kScopeSignal;
constexpr uint64_t kHarmless = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;

sys::Fd open_place(const std::string& path) {
  return sys::open_file(AT_FDCWD, path, O_PATH);
}

sys::Fd make_empty_directory(const char* mode = "755") {
  return sys::make_filesystem("tmpfs", std::array{sys::FilesystemOption{"mode", mode}}, kHarmless);
}

struct Part {
  sys::Fd mount;
  std::string target;
};

Part part_of(sys::Fd mount, const std::string& target, uint64_t attributes) {
  sys::change_mount(mount.get(), {.set = attributes, .propagation = MS_SLAVE},
                    sys::Depth::kRecursive);
  return {std::move(mount), target};
}

Part part_of_host(const std::string& path, uint64_t attributes) {
  return part_of(sys::clone_mount(open_place(path).get(), sys::Depth::kRecursive), path,
                 attributes);
}

// The topmost directory above the path that the user may not search, if there is one.
std::optional<std::string> closed_directory_above(const std::string& path, uid_t user) {
  for (size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    const struct stat status = sys::stat_fd(open_place(path.substr(0, end)).get());
    if (status.st_uid != user && (status.st_mode & S_IXOTH) == 0) {
      return path.substr(0, end);
    }
  }
  return std::nullopt;
}

bool sees_whole_host(const Cell& cell) {
  return !cell.readable.empty() && cell.readable.front() == "/";
}

// In the order in which they are attached. The first is the root.
std::vector<Part> gather_parts(const Cell& cell) {
  std::vector<Part> parts;
  if (!sees_whole_host(cell)) {
    parts.push_back({make_empty_directory(), "/"});
  }
  std::vector<std::string> covered;
  if (cell.runs_programs) {
    covered = {"/dev", "/proc"};
    parts.push_back({make_empty_directory("1777"), kTemporaryDirectory});
    for (const char* device : {"/dev/null", "/dev/urandom"}) {
      parts.push_back(part_of_host(device, MOUNT_ATTR_RDONLY));
    }
  }
  for (const std::string& path : cell.readable) {
    parts.push_back(part_of_host(path, kHarmless | MOUNT_ATTR_RDONLY));
    const auto closed = cell.user && sees_whole_host(cell)
                            ? closed_directory_above(path, cell.user->uid)
                            : std::nullopt;
    if (closed && std::ranges::count(covered, *closed) == 0) {
      covered.push_back(*closed);
    }
  }
  for (const std::string& path : covered) {
    parts.push_back({make_empty_directory(), path});
  }
  for (const std::string& path : cell.writable) {
    parts.push_back(part_of_host(path, kHarmless));
  }
  for (const Mount& given : cell.mounts) {
    parts.push_back(part_of(sys::duplicate(given.mount), given.target,
                            kHarmless | (given.writable ? 0 : MOUNT_ATTR_RDONLY)));
  }
  std::ranges::stable_sort(parts, {}, &Part::target);
  return parts;
}

void allow_path(int rules, const std::string& path, uint64_t rights) {
  if (const sys::Fd place = sys::try_open(AT_FDCWD, path, O_PATH | O_NOFOLLOW)) {
    landlock::allow_beneath(rules, place.get(), rights);
  }
}

// Landlock has no rule that denies, so this allows all that lies beside the way to each.
void allow_all_but(int rules, const std::string& directory, std::span<const std::string> denied) {
  std::error_code unlisted;
  for (const auto& entry : std::filesystem::directory_iterator(directory, unlisted)) {
    const std::string& path = entry.path().native();
    if (std::ranges::none_of(denied,
                             [&](const auto& one) { return sys::path_within(one, path); })) {
      allow_path(rules, path, kToRun);
    } else if (std::ranges::count(denied, path) == 0) {
      allow_all_but(rules, path, denied);
    }
  }
}

}  // namespace

void change_root(const Cell& cell) {
  sys::check(::unshare(CLONE_NEWNS), "make a mount namespace");
  const sys::Fd host = sys::open_directory(AT_FDCWD, "/");
  sys::change_mount(host.get(), {.propagation = MS_SLAVE}, sys::Depth::kRecursive);
  // First, so that each path that leads there finds it covered.
  for (const std::string& path : cell.hidden) {
    sys::attach_mount(make_empty_directory().get(), open_place(path).get());
  }
  std::vector<Part> parts = gather_parts(cell);
  const sys::Root root(std::move(parts.front().mount));
  sys::attach_mount(root.fd(), host.get());
  const mode_t mask = ::umask(0);
  for (const auto& [mount, target] : std::span(parts).subspan(1)) {
    const sys::Fd place = S_ISDIR(sys::stat_fd(mount.get()).st_mode) ? root.ensure_directory(target)
                                                                     : root.ensure_file(target);
    sys::attach_mount(mount.get(), place.get());
  }
  ::umask(mask);
  sys::change_mount(root.fd(), {.set = MOUNT_ATTR_RDONLY}, sys::Depth::kTop);
  sys::check(::fchdir(root.fd()), "enter the cell's root");
  sys::check(::syscall(SYS_pivot_root, ".", "."), "pivot_root");
  sys::check(::umount2(".", MNT_DETACH), "detach the host's root");
}

void restrict_files(const Cell& cell) {
  const sys::Fd rules = landlock::make_ruleset(kScopes);
  allow_path(rules.get(), "/", cell.runs_programs ? kToRun : landlock::kToRead);
  for (const int tree : cell.trees) {
    landlock::allow_beneath(rules.get(), tree, landlock::kToRead);
  }
  if (cell.runs_programs) {
    allow_path(rules.get(), "/dev/null", landlock::kToWriteFiles);
    allow_path(rules.get(), kTemporaryDirectory, landlock::kEveryRight);
  }
  for (const std::string& path : cell.writable) {
    allow_path(rules.get(), path, landlock::kEveryRight);
  }
  for (const Mount& given : cell.mounts) {
    allow_path(rules.get(), given.target, given.writable ? landlock::kEveryRight : kToRun);
  }
  landlock::enforce(rules.get());
}

void restrict_hosts_files(const Cell& cell, const std::string& temporary_directory) {
  const sys::Fd rules = landlock::make_ruleset(kScopes);
  std::vector<std::string> denied{"/dev", "/proc"};
  std::ranges::transform(cell.hidden, std::back_inserter(denied), sys::real_path);
  allow_all_but(rules.get(), "/", denied);
  for (const std::string& path : std::span(cell.readable).subspan(1)) {
    if (std::ranges::none_of(denied,
                             [&](const auto& one) { return sys::path_within(one, path); })) {
      allow_path(rules.get(), path, kToRun);
    }
  }
  allow_path(rules.get(), "/dev/null", landlock::kToRead | landlock::kToWriteFiles);
  allow_path(rules.get(), "/dev/urandom", landlock::kToRead);
  allow_path(rules.get(), temporary_directory, landlock::kEveryRight);
  for (const std::string& path : cell.writable) {
    allow_path(rules.get(), path, landlock::kEveryRight);
  }
  landlock::enforce(rules.get());
}

}  // namespace runwax::cell
