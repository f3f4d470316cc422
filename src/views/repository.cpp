#include "runwax/views/repository.hpp"

#include <linux/openat2.h>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/root.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::views {
namespace {

constexpr size_t kMaxPointerBytes = size_t{64} << 10;
constexpr size_t kMaxObjectDirectories = 32;

bool lies_beneath(int directory, int ancestor) {
  const struct stat wanted = sys::stat_fd(ancestor);
  sys::Fd current = sys::duplicate(directory);
  while (!sys::same_file(sys::stat_fd(current.get()), wanted)) {
    sys::Fd parent = sys::try_open(current.get(), "..", O_PATH | O_DIRECTORY);
    if (!parent || sys::same_file(sys::stat_fd(parent.get()), sys::stat_fd(current.get()))) {
      return false;
    }
    current = std::move(parent);
  }
  return true;
}

// The directory that a line of `file` names. Empty if there is none.
sys::Fd follow(int base, std::string_view pointer, std::string_view file, int origin,
               std::string_view label) {
  sys::Fd target = sys::try_open_resolved(base, std::string(sys::trim(pointer)),
                                          O_PATH | O_DIRECTORY, RESOLVE_NO_MAGICLINKS);
  if (target && origin != kAnywhere && !lies_beneath(target.get(), origin)) {
    throw Refusal(
        code::kGrantOutside,
        fmt::format("{}: {} leads outside the path's origin", label, sys::printable(file)),
        R"(keep the whole repository beneath the path's "within" or "source", or hide .git in the policy)",
        fmt::format("{} has a git pointer that leads outside the path's origin", label));
  }
  return target;
}

}  // namespace

int origin_if_above(int directory, int origin) {
  return origin != kAnywhere && lies_beneath(directory, origin) ? origin : kAnywhere;
}

std::optional<GitDirectories> find_git_directories(int directory, std::string_view path, int origin,
                                                   std::string_view label) {
  constexpr std::string_view kPrefix = "gitdir:";
  const std::string place = child_path(path, ".git");
  const std::string link = try_read_regular(directory, ".git", kMaxPointerBytes).value_or("");
  sys::Fd own = follow(directory, link.starts_with(kPrefix) ? link.substr(kPrefix.size()) : ".git",
                       place, origin, label);
  if (!own) {
    return std::nullopt;
  }
  const auto pointer = try_read_regular(own.get(), "commondir", kMaxPointerBytes);
  sys::Fd common = pointer ? follow(own.get(), *pointer, place + "/commondir", origin, label)
                           : sys::duplicate(own.get());
  if (!common || !sys::try_stat(own.get(), "HEAD") || !sys::try_stat(common.get(), "objects")) {
    return std::nullopt;
  }
  return GitDirectories{std::move(own), std::move(common)};
}

std::vector<sys::Fd> find_object_directories(const GitDirectories& git, std::string_view path,
                                             int origin, std::string_view label) {
  const std::string place = child_path(path, ".git/objects");
  std::vector<sys::Fd> found;
  if (sys::Fd own = follow(git.common.get(), "objects", place, origin, label)) {
    found.push_back(std::move(own));
  }
  for (size_t index = 0; index < found.size(); ++index) {
    const std::string list =
        try_read_regular(found[index].get(), "info/alternates", kMaxPointerBytes).value_or("");
    for (const std::string_view line : sys::split(list, '\n')) {
      if (line.starts_with('#') || found.size() == kMaxObjectDirectories) {
        continue;
      }
      if (sys::Fd other =
              follow(found[index].get(), line, place + "/info/alternates", origin, label)) {
        found.push_back(std::move(other));
      }
    }
  }
  return found;
}

}  // namespace runwax::views
