#include "runwax/views/ignore.hpp"

#include <endian.h>
#include <git2.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <mutex>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/libgit2.hpp"
#include "runwax/views/repository.hpp"
#include "runwax/views/work.hpp"

namespace runwax::views {
namespace {

constexpr off_t kMaxIndexBytes = off_t{128} << 20;

constexpr off_t kLeastIndexEntryBytes = 62;
constexpr size_t kMaxIgnoreLines = 500'000;

using Index = std::unique_ptr<git_index, void (*)(git_index*)>;

// Opens no repository, so no config, hook or attribute is read.
Index open_index(int file) {
  const off_t size = sys::stat_fd(file).st_size;
  if (size > kMaxIndexBytes) {
    sys::fail("it is larger than the limit of {}", describe_size(kMaxIndexBytes));
  }
  // libgit2 makes room for as many entries as the header claims, before it reads any.
  uint32_t claimed = 0;
  if (::pread(file, &claimed, sizeof claimed, 8) > 0 &&
      be32toh(claimed) > size / kLeastIndexEntryBytes) {
    sys::fail("it is damaged: it claims more entries than it has room for");
  }
  git_index* index = nullptr;
  check_libgit2(RUNWAX_LIBGIT2(git_index_open)(&index, sys::fd_path(file).c_str()), "libgit2");
  return {index, RUNWAX_LIBGIT2(git_index_free)};
}

}  // namespace

void IgnoreRules::read(const std::string& path, int directory, int git_directory,
                       std::string_view label) {
  const auto patterns_of = [&](int root, std::string_view name) {
    const sys::Fd file = root < 0 ? sys::Fd() : try_open_regular(root, name);
    if (!file) {
      return Patterns();  // as for git, which does not follow a symlink here either
    }
    std::string text;
    bytes_ += read_range(file.get(), 0, kMaxIgnoreBytes + 1,
                         [&](std::string_view bytes) { text += bytes; });
    lines_ += static_cast<size_t>(std::count(text.begin(), text.end(), '\n'));
    if (bytes_ > kMaxIgnoreBytes || lines_ > kMaxIgnoreLines) {
      throw Refusal(code::kTooLarge,
                    fmt::format("{} has more than {} or {} lines of ignore rules", label,
                                describe_size(kMaxIgnoreBytes), kMaxIgnoreLines),
                    "shorten its .gitignore files");
    }
    return Patterns::from_file(text);
  };
  const size_t before = bytes_;
  Level level{patterns_of(directory, ".gitignore"), patterns_of(git_directory, "info/exclude"),
              git_directory >= 0};
  if (bytes_ > before || level.begins_repository) {
    levels_[path] = std::move(level);
  }
}

bool IgnoreRules::match(std::string_view path, bool is_directory) const {
  for (std::string_view directory = path; !directory.empty();) {
    directory = parent_of(directory);
    const auto found = levels_.find(directory);
    if (found == levels_.end()) {
      continue;
    }
    const Level& level = found->second;
    const std::string_view rest = path.substr(directory.empty() ? 0 : directory.size() + 1);
    if (const auto verdict = level.ignore.verdict(rest, is_directory)) {
      return *verdict;
    }
    if (level.begins_repository) {
      return level.repository_exclude.match(rest, is_directory);
    }
  }
  return false;
}

bool IgnoreRules::exclude(std::string_view path, bool is_directory) const {
  for (size_t end = path.find('/'); end != std::string_view::npos; end = path.find('/', end + 1)) {
    if (match(path.substr(0, end), /*is_directory=*/true)) {
      return true;
    }
  }
  return match(path, is_directory);
}

void GitFilter::enter(const std::string& path, int directory) {
  if (in_git(path)) {
    return;
  }
  const auto git = find_git_directories(directory, path, origin_, options_);
  const std::scoped_lock lock(mutex_);
  rules_.read(path, directory, git ? git->common.get() : -1, options_.label);
  if (git) {
    read_index(path, git->own.get());
  }
}

void GitFilter::read_index(const std::string& path, int git_directory) {
  const std::string place = child_path(path, ".git/index");
  const sys::Fd file = try_open_regular(git_directory, "index");
  if (!file) {
    if (errno != ENOENT) {
      refuse_unreadable(errno, options_.label, place);
    }
    return;
  }
  try {
    const Index index = open_index(file.get());
    const auto entry_at = RUNWAX_LIBGIT2(git_index_get_byindex);
    for (size_t at = 0; const git_index_entry* entry = entry_at(index.get(), at); ++at) {
      const std::string tracked = child_path(path, entry->path);
      std::string_view part = tracked;
      while (!part.empty() && tracked_.emplace(part).second) {
        part = parent_of(part);
      }
    }
  } catch (const sys::Error& error) {
    throw Refusal(
        code::kGrantSource,
        fmt::format("{}: read {}: {}", options_.label, sys::printable(place), error.what()),
        "turn off git's split index, sparse index and index.skipHash, or skip_ignored",
        fmt::format("{} has a git index that cannot be read", options_.label));
  }
}

bool GitFilter::keeps(const Entry& entry) const {
  const std::shared_lock lock(mutex_);
  return in_git(entry.path) || tracked_.contains(entry.path) ||
         !rules_.exclude(entry.path, entry.is_directory());
}

void GitFilter::drop_untracked_directories(Entries& entries) const {
  drop_bare_directories(entries, [&](const Entry& entry) {
    return in_git(entry.path) || tracked_.contains(entry.path);
  });
}

}  // namespace runwax::views
