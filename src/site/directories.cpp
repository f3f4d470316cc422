#include "runwax/site/directories.hpp"

#include <array>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/state/directories.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::site {
namespace {

constexpr const char* kLayoutFile = "layout";
constexpr std::string_view kLayoutVersion = "1";
constexpr std::array kLeadsNowhere{ENOENT, ENOTDIR, EACCES, ELOOP, ENAMETOOLONG};

[[noreturn]] void refuse_unsafe(const std::string& path, std::string_view fault,
                                std::string_view remedy) {
  throw Refusal(code::kUnsafeFile, fmt::format("{} {}", path, fault), remedy,
                fmt::format("one of the operator's files {}", fault));
}

[[noreturn]] void refuse_missing(const std::string& path) {
  throw Refusal(code::kNotSetUp, fmt::format("{} does not exist", path),
                "run `runwax setup`, as this user and with the same --config",
                "one of the operator's files does not exist");
}

void require_owned(const struct stat& status, const std::string& path, mode_t forbidden,
                   std::string_view wanted_mode) {
  if (status.st_uid != ::geteuid()) {
    refuse_unsafe(
        path, fmt::format("belongs to uid {}, not to the caller", status.st_uid),
        fmt::format("run as its owner, or `chown \"$(id -un)\" {}`", sys::shell_word(path)));
  }
  if ((status.st_mode & forbidden) != 0) {
    refuse_unsafe(path, fmt::format("has mode {:04o}", status.st_mode & ALLPERMS),
                  fmt::format("run `chmod {} {}`", wanted_mode, sys::shell_word(path)));
  }
}

void require_private_file(const struct stat& status, const std::string& path, Readers readers) {
  if (S_ISLNK(status.st_mode)) {
    refuse_unsafe(path, "is a symlink", "put the file itself there");
  }
  if (!S_ISREG(status.st_mode)) {
    refuse_unsafe(path, "is not a regular file", "put the file itself there");
  }
  if (status.st_nlink > 1) {
    refuse_unsafe(path, "has another hard link", "remove that link, or put a copy in its place");
  }
  if (readers == Readers::kOwner) {
    require_owned(status, path, S_IRWXG | S_IRWXO, "600");
  } else {
    require_owned(status, path, S_IWGRP | S_IWOTH, "644");
  }
}

// With the symlinks of the part that exists resolved.
std::string resolve_existing(const std::string& path) {
  if (::access(path.c_str(), F_OK) == 0) {
    return sys::real_path(path);
  }
  if (!sys::contains(kLeadsNowhere, errno)) {
    sys::fail_with(errno, "look for {}", path);
  }
  return sys::join_path(resolve_existing(sys::parent_path(path)), sys::base_name(path));
}

// A directory outlasts a crash only once the one that names it is synced.
void make_lasting_directory(const std::string& path, mode_t mode) {
  const std::string parent = sys::parent_path(path);
  if (parent == path || ::access(path.c_str(), F_OK) == 0) {
    return;
  }
  make_lasting_directory(parent, 0755);
  sys::make_directories(path, mode);
  // One that may be written and not read cannot be synced.
  if (const sys::Fd above = sys::try_open(AT_FDCWD, parent, O_RDONLY | O_DIRECTORY)) {
    sys::check(::fsync(above.get()), "sync {}", parent);
  }
}

}  // namespace

PrivateDirectory::PrivateDirectory(sys::Fd directory, std::string path)
    : directory_(std::move(directory)), path_(std::move(path)) {
  require_owned(sys::stat_fd(fd()), path_, S_IRWXG | S_IRWXO, "700");
}

PrivateDirectory PrivateDirectory::open(const std::string& path) {
  sys::Fd directory = sys::try_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
  if (directory) {
    return {std::move(directory), path};
  }
  if (errno == ENOENT) {
    refuse_missing(path);
  }
  refuse_unsafe(path, fmt::format("cannot be opened: {}", sys::describe_errno(errno)),
                "it must be a directory of the caller's, with mode 0700");
}

PrivateDirectory PrivateDirectory::ensure(const std::string& path) {
  make_lasting_directory(path, 0700);
  return open(path);
}

sys::Fd PrivateDirectory::try_open_file(const std::string& name, int flags, Readers readers) const {
  const std::string path = sys::join_path(path_, name);
  // A FIFO must not block the open, and nothing is truncated before it has been checked.
  sys::Fd file = sys::try_open(fd(), name, (flags & ~O_TRUNC) | O_NOFOLLOW | O_NONBLOCK, 0600);
  if (!file) {
    const int failure = errno;
    if (failure == ENOENT) {
      return file;
    }
    if (const auto status = sys::try_stat(fd(), name)) {
      require_private_file(*status, path, readers);
    }
    sys::fail_with(failure, "open {}", path);
  }
  require_private_file(sys::stat_fd(file.get()), path, readers);
  if ((flags & O_TRUNC) != 0) {
    sys::check(::ftruncate(file.get(), 0), "truncate {}", path);
  }
  return file;
}

sys::Fd PrivateDirectory::try_open_linked_file(const std::string& name) const {
  const sys::Fd place = sys::open_if_present(fd(), name, O_PATH | O_NOFOLLOW);
  if (!place) {
    return {};
  }
  struct stat status = sys::stat_fd(place.get());
  status.st_nlink = 1;
  require_private_file(status, sys::join_path(path_, name), Readers::kOwner);
  return sys::open_file(AT_FDCWD, sys::fd_path(place.get()), O_RDONLY);
}

sys::Fd PrivateDirectory::open_file(const std::string& name, int flags, Readers readers) const {
  sys::Fd file = try_open_file(name, flags, readers);
  if (!file) {
    refuse_missing(sys::join_path(path_, name));
  }
  return file;
}

std::optional<PrivateDirectory> PrivateDirectory::try_subdirectory(const std::string& name) const {
  const std::string path = sys::join_path(path_, name);
  sys::Fd directory = sys::try_open(fd(), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!directory && errno == ENOENT) {
    return std::nullopt;
  }
  if (!directory && (errno == ENOTDIR || errno == ELOOP)) {
    refuse_unsafe(path, "is a symlink or a file", "put the directory itself there");
  }
  sys::check(directory.get(), "open {}", path);
  return PrivateDirectory(std::move(directory), path);
}

PrivateDirectory PrivateDirectory::subdirectory(const std::string& name) const {
  if (auto existing = try_subdirectory(name)) {
    return std::move(*existing);
  }
  const std::string path = sys::join_path(path_, name);
  if (::mkdirat(fd(), name.c_str(), 0700) < 0 && errno != EEXIST) {
    sys::fail_with(errno, "make directory {}", path);
  }
  sys::check(::fsync(fd()), "sync {}", path_);
  if (auto made = try_subdirectory(name)) {
    return std::move(*made);
  }
  refuse_missing(path);
}

PrivateDirectory PrivateDirectory::locked_subdirectory(const std::string& name) const {
  PrivateDirectory locked = subdirectory(name);
  sys::lock_file(locked.fd(), LOCK_EX, locked.path());
  return locked;
}

sys::Fd try_reach(const std::string& path, int flags) {
  sys::Fd place = sys::try_open(AT_FDCWD, path, flags);
  if (!place && !sys::contains(kLeadsNowhere, errno)) {
    sys::fail_with(errno, "look for {}", path);
  }
  return place;
}

sys::Fd try_open_private_file(const std::string& path) {
  const sys::Fd place = sys::try_open(AT_FDCWD, path, O_PATH | O_NOFOLLOW);
  if (!place) {
    return {};
  }
  require_private_file(sys::stat_fd(place.get()), path, Readers::kOwner);
  return sys::try_open(AT_FDCWD, sys::fd_path(place.get()), O_RDONLY);
}

PrivateDirectory open_data_directory(const std::string& path) {
  PrivateDirectory data = PrivateDirectory::open(path);
  const std::string version = sys::read_all(data.open_file(kLayoutFile, O_RDONLY).get(), 4096);
  if (sys::trim(version) != kLayoutVersion) {
    throw Refusal(code::kDirectoryLayout,
                  fmt::format("{} has layout {}, and this runwax reads layout {}", path,
                              sys::quoted(sys::trim(version)), kLayoutVersion),
                  "use the release that wrote it, or another data_dir",
                  "the data directory has an unknown layout");
  }
  return data;
}

PrivateDirectory ensure_data_directory(const std::string& path) {
  const PrivateDirectory data = PrivateDirectory::ensure(path);
  if (!sys::try_stat(data.fd(), kLayoutFile)) {
    sys::replace_file(data.fd(), kLayoutFile, fmt::format("{}\n", kLayoutVersion), 0600,
                      sys::Durability::kSynced);
  }
  return open_data_directory(path);
}

Directories Directories::reopen(const std::string& config_dir, const std::string& data_dir) {
  return {PrivateDirectory::open(config_dir), open_data_directory(data_dir)};
}

json::Document read_policy_file(const PrivateDirectory& config) {
  const sys::Fd file = config.open_file(kPolicyFile, O_RDONLY);
  const std::string path = sys::join_path(config.path(), kPolicyFile);
  try {
    std::string text =
        sys::with_context(path, [&] { return sys::read_all(file.get(), kMaxPolicyBytes); });
    json::Document policy(path, std::move(text), json::Comments::kAllowed);
    if (policy.root().kind() != json::Kind::kObject) {
      policy.root().fail("expected an object");
    }
    return policy;
  } catch (const sys::Error& error) {
    throw invalid_policy(error.what());
  }
}

std::string data_dir_of(const json::Document& policy) {
  try {
    // With the key mistyped, receipts would go to another installation's journal.
    for (const auto& [key, value] : policy.root().members()) {
      if (key != "data_dir" && sys::edit_distance(key, "data_dir") <= 2) {
        value.fail("unknown key (did you mean \"data_dir\"?)");
      }
    }
    if (const json::Node given = policy.root()["data_dir"]) {
      if (!given.string().starts_with('/')) {
        given.fail("must be an absolute path, with no ~ or variable");
      }
      return sys::clean_path(given.string());
    }
  } catch (const sys::Error& error) {
    throw invalid_policy(error.what());
  }
  return state::default_data_dir();
}

void require_separate(const std::string& config_dir, const std::string& data_dir,
                      const std::string& state_root) {
  struct Named {
    std::string_view role;
    std::string_view moved_by;
    std::string path;
  };
  std::array<Named, 3> all{{{"config", "--config", config_dir},
                            {"data", "data_dir in the policy", data_dir},
                            {"state", "--root", state_root}}};
  for (Named& one : all) {
    if (!one.path.starts_with('/')) {
      throw Refusal(
          code::kDirectoryLayout,
          fmt::format("the {} directory {} is not absolute", one.role, sys::quoted(one.path)),
          fmt::format("give {} an absolute path", one.moved_by),
          fmt::format("the {} directory is not absolute", one.role));
    }
    one.path = resolve_existing(sys::clean_path(one.path));
  }
  for (const Named& inner : all) {
    for (const Named& outer : all) {
      if (&inner != &outer && sys::path_within(inner.path, outer.path)) {
        throw Refusal(
            code::kDirectoryLayout,
            fmt::format("the {} directory {} is, or lies inside, the {} directory {}", inner.role,
                        inner.path, outer.role, outer.path),
            fmt::format("move one with {} or {}", inner.moved_by, outer.moved_by),
            fmt::format("the {} directory lies inside the {} directory", inner.role, outer.role));
      }
    }
  }
}

Site Site::open(const std::string& config_dir, const std::string& state_root) {
  PrivateDirectory config = PrivateDirectory::open(config_dir);
  json::Document policy = read_policy_file(config);
  const std::string data_dir = data_dir_of(policy);
  require_separate(config_dir, data_dir, state_root);
  return {{std::move(config), open_data_directory(data_dir)}, std::move(policy), state_root};
}

}  // namespace runwax::site
