#include "runwax/views/copy.hpp"

#include <mutex>
#include <unordered_set>

#include "runwax/plan/rewritten.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/baseline.hpp"
#include "runwax/views/repository.hpp"
#include "runwax/views/transfer.hpp"
#include "runwax/views/work.hpp"

namespace runwax::views {
namespace {

// These differ between two containers of one image. Whatever an image could hide under such a name
// and still use is measured: the directories and the rewritten files are covered in the run.
bool is_added_by_engines(int rootfs, const Entry& entry) {
  const auto is_among = [](std::string_view text, std::string_view names) {
    return sys::contains(sys::split(names, ' '), text);
  };
  if (entry.is_directory()) {
    return is_among(entry.path, "dev proc");
  }
  if (entry.kind == Kind::kSymlink) {
    return entry.path == "etc/mtab" &&
           is_among(sys::read_link(rootfs, entry.path),
                    "/proc/mounts /proc/self/mounts ../proc/self/mounts");
  }
  return sys::contains(plan::kRewrittenFiles, "/" + entry.path) ||
         (entry.size == 0 && is_among(entry.path, "etc/mtab run/.containerenv .dockerenv"));
}

// A sparse file costs an image nothing, and could keep `create` hashing for days.
constexpr uint64_t kMaxImageBytes = uint64_t{256} << 30;

class TreeHasher {
 public:
  void add(const Entry& entry) {
    hasher_.update(fmt::format("{} {} {}{}", static_cast<char>(entry.kind), entry.digest.hex(),
                               entry.path, '\0'));
    empty_ = false;
  }
  [[nodiscard]] bool empty() const { return empty_; }
  digest::Digest finish() { return hasher_.finish(); }

 private:
  digest::Hasher hasher_;
  bool empty_ = true;
};

Measurement sum_up(const Entries& entries, bool hash) {
  Measurement measurement{.entries = entries.size()};
  for (const Entry& entry : entries) {
    measurement.bytes += entry.size;
  }
  if (hash) {
    TreeHasher tree;
    TreeHasher git;
    for (const Entry& entry : entries) {
      (in_git(entry.path) ? git : tree).add(entry);
    }
    measurement.digest = tree.finish();
    measurement.git_digest = git.empty() ? std::nullopt : std::optional(git.finish());
  }
  return measurement;
}

Entry describe_root(const struct stat& status, const std::string& name) {
  return {.path = name,
          .kind = kind_of(status.st_mode),
          .permissions = static_cast<uint16_t>(status.st_mode & ALLPERMS),
          .size = static_cast<uint64_t>(status.st_size),
          .modified = status.st_mtim};
}

struct Copy {
  Measurement measurement;
  Entries entries;
  std::vector<std::string> moved;
  std::vector<std::string> hidden_files;
};

Copy copy_one_file(const Transfer& transfer, Entry file, const CopyOptions& options) {
  require_ordinary_filesystem(transfer.source, options.label, "");
  if (file.size > options.max_size) {
    refuse_size(options.label, file.size, options.max_size, /*counted_all=*/true);
  }
  transfer_file(transfer, file, options);
  return {{.digest = file.digest, .bytes = file.size, .entries = 1}, {file}};
}

Entries list_source(int source, int origin, const CopyOptions& options,
                    std::vector<std::string>& hidden_files) {
  constexpr size_t kMostHiddenFiles = 256;
  std::mutex noting;
  const Patterns hidden(options.hide);
  GitFilter git(origin, options);
  ListOptions listing{.label = options.label, .max_size = options.max_size};
  listing.keep = [&](const Entry& entry) {
    if (!hidden.match(entry.path, entry.is_directory())) {
      return !options.skip_ignored || git.keeps(entry);
    }
    const std::scoped_lock lock(noting);
    if (entry.is_file() && hidden_files.size() < kMostHiddenFiles) {
      hidden_files.push_back(entry.path);
    }
    return false;
  };
  if (!options.skip_ignored) {
    return list_tree(source, listing);
  }
  listing.enter = [&](const std::string& path, int directory) { git.enter(path, directory); };
  Entries entries = list_tree(source, listing);
  git.drop_untracked_directories(entries);
  return entries;
}

sys::Fd open_destination(int directory, const std::string& name) {
  if (!name.empty()) {
    sys::check(::mkdirat(directory, name.c_str(), 0700), "make a directory");
  }
  sys::Fd destination = try_open_beneath(directory, name, O_RDONLY | O_DIRECTORY);
  sys::check(destination.get(), "open the destination");
  return destination;
}

// Only a copy that is not hashed keeps hard links, and so holds such a file once.
bool hold_more_than(const Entries& entries, uint64_t bytes, const CopyOptions& options) {
  std::unordered_set<uint64_t> inodes;
  for (const Entry& entry : entries) {
    if (entry.is_file() && (options.hash || inodes.insert(entry.inode).second) &&
        __builtin_sub_overflow(bytes, entry.size, &bytes)) {
      return true;
    }
  }
  return false;
}

// By its inode, so under any name. An overlay gives a file another device, but the same time.
void require_no_secret_file(int source, const Entries& entries, const CopyOptions& options) {
  for (const policy::SecretFile& secret : options.secret_files) {
    if (!secret.status) {
      continue;
    }
    const struct stat& file = *secret.status;
    for (const Entry& entry : entries) {
      if (entry.inode != file.st_ino || !entry.is_file()) {
        continue;
      }
      const auto found = sys::try_stat(source, entry.path);
      const bool same_time = entry.modified.tv_sec == file.st_mtim.tv_sec &&
                             entry.modified.tv_nsec == file.st_mtim.tv_nsec;
      if (same_time || (found && sys::same_file(*found, file))) {
        throw secret.exposed_by(options.label, sys::printable(entry.path),
                                "hide that file, or move it into runwax's config directory");
      }
    }
  }
}

Copy copy_tree(Transfer transfer, const Entry& root, const CopyOptions& options) {
  const int origin = options.origin == kTheSource ? transfer.source : options.origin;
  std::vector<std::string> hidden_files;
  Entries entries = list_source(transfer.source, origin, options, hidden_files);
  Repositories repositories;
  if (options.hash) {
    repositories = complete_repositories(transfer.source, origin, entries, options);
  }
  require_no_secret_file(transfer.source, entries, options);
  if (options.disk_limit && hold_more_than(entries, *options.disk_limit, options)) {
    sys::fail_with(ENOSPC, "copy it");
  }
  const sys::Fd copy =
      transfer.destination < 0 ? sys::Fd() : open_destination(transfer.destination, root.path);
  transfer.destination = copy.get();
  transfer.grafts = repositories.grafts;
  transfer_tree(transfer, entries, options);
  if (copy) {
    finish_copy(copy.get(), root, options);
  }
  return {sum_up(entries, options.hash), std::move(entries), std::move(repositories.moved),
          std::move(hidden_files)};
}

[[noreturn]] void refuse_full_disk(const std::string& cause, std::optional<uint64_t> limit) {
  if (!limit) {
    throw Refusal(code::kTooLarge, cause, "free some space");
  }
  throw Refusal(
      code::kTooLarge, fmt::format("{}, and the disk limit is {}", cause, describe_size(*limit)),
      "raise that limit, which writable views, $HOME and volumes share, or free some space");
}

Copy copy_source(const Transfer& transfer, const std::string& name, const CopyOptions& options) {
  const struct stat status = sys::stat_fd(transfer.source);
  if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) {
    throw Refusal(code::kGrantSource,
                  fmt::format("{} is neither a file nor a directory", options.label),
                  "only those can be copied and measured");
  }
  try {
    return S_ISDIR(status.st_mode) ? copy_tree(transfer, describe_root(status, name), options)
                                   : copy_one_file(transfer, describe_root(status, name), options);
  } catch (const Refusal&) {
    throw;
  } catch (const sys::Error& error) {
    const std::string cause = fmt::format("{}: {}", options.label, error.what());
    if (error.code() == ENOSPC || error.code() == EDQUOT) {
      refuse_full_disk(cause, options.disk_limit);
    }
    throw sys::Error(cause, error.code());
  }
}

// From the copy, which nobody else can reach yet.
IgnoreRules read_ignore_rules(int view, const Entries& entries, std::string_view label) {
  const CopyOptions options{.label = std::string(label)};
  IgnoreRules rules;
  for (const Entry& entry : entries) {
    const std::string path(parent_of(entry.path));
    const std::string_view name = name_of(entry.path);
    const bool first_of_the_two =
        name == ".git" ||
        (name == ".gitignore" && find_entry(entries, child_path(path, ".git")) == nullptr);
    if (!first_of_the_two || in_git(path)) {
      continue;
    }
    const sys::Fd directory = try_open_beneath(view, path, O_PATH | O_DIRECTORY);
    const auto git = find_git_directories(directory.get(), path, view, options);
    rules.read(path, directory.get(), git ? git->common.get() : -1, label);
  }
  return rules;
}

// Files got the inodes of their copies while they were open.
void note_inodes_of_symlinks(int view, Entries& entries) {
  for (Entry& entry : entries) {
    if (entry.kind == Kind::kSymlink) {
      const auto status = sys::try_stat(view, entry.path);
      entry.inode = status ? status->st_ino : 0;
    }
  }
}

}  // namespace

Measurement copy_into(int source, int destination_directory, const std::string& name,
                      const CopyOptions& options) {
  return copy_source({.source = source, .destination = destination_directory}, name, options)
      .measurement;
}

Measurement measure(int source, const CopyOptions& options) {
  return copy_source({.source = source}, "", options).measurement;
}

std::optional<digest::Digest> digest_of_small_file(int root, std::string_view path) {
  constexpr uint64_t kMaxBytes = uint64_t{1} << 20;
  const sys::Fd file = try_open_regular(root, path);
  digest::Hasher hasher;
  if (!file || read_range(file.get(), 0, kMaxBytes + 1,
                          [&](std::string_view bytes) { hasher.update(bytes); }) > kMaxBytes) {
    return std::nullopt;
  }
  return hasher.finish();
}

Baseline copy_with_baseline(int source, int destination_directory, const std::string& name,
                            const CopyOptions& options, sys::Fd store) {
  Copy copy =
      copy_source({.source = source, .destination = destination_directory, .store = store.get()},
                  name, options);
  std::vector<std::string> hidden = options.hide;
  for (const std::string& path : copy.moved) {
    hidden.push_back(Patterns::literal(path));
  }
  IgnoreRules ignored = read_ignore_rules(destination_directory, copy.entries, options.label);
  std::erase_if(copy.entries, [](const Entry& entry) { return in_git(entry.path); });
  note_inodes_of_symlinks(destination_directory, copy.entries);
  std::map<std::string, digest::Digest> hidden_files;
  for (const std::string& path : copy.hidden_files) {
    if (const auto digest = digest_of_small_file(source, path)) {
      hidden_files.emplace(path, *digest);
    }
  }
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  return {copy.measurement,       std::move(copy.entries), std::move(store),
          Patterns(hidden),       std::move(ignored),      now,
          std::move(hidden_files)};
}

digest::Digest measure_image(int rootfs, std::span<const std::string> mount_targets) {
  std::vector<std::string> targets;
  for (const std::string& target : mount_targets) {
    targets.push_back(sys::clean_path("/" + target).substr(1));
  }
  const CopyOptions options{.label = "the image"};
  Entries entries = list_tree(
      rootfs, {.label = options.label, .cross_mounts = false, .keep = [&](const Entry& entry) {
                 const bool is_mount_point =
                     entry.is_file() && entry.size == 0 && sys::contains(targets, entry.path);
                 return !is_mount_point && !is_added_by_engines(rootfs, entry);
               }});
  drop_bare_directories(entries, [](const Entry&) { return false; });
  if (hold_more_than(entries, kMaxImageBytes, options)) {
    throw Refusal(
        code::kTooLarge,
        fmt::format("the image holds more than the limit of {}", describe_size(kMaxImageBytes)),
        "use a smaller one, or a template without \"images\"");
  }
  transfer_tree({.source = rootfs}, entries, options);
  TreeHasher tree;
  for (const Entry& entry : entries) {
    tree.add(entry);
  }
  return tree.finish();
}

}  // namespace runwax::views
