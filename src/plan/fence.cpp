
#include <algorithm>

#include "runwax/plan/homes.hpp"
#include "runwax/plan/sources.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::plan {
namespace {

constexpr sys::Depth kWithMounts = sys::Depth::kRecursive;
constexpr sys::Depth kWithoutMounts = sys::Depth::kTop;
constexpr std::string_view kMoveSecret = "move that file into runwax's config directory";
// A copy compares each of its files with each of these.
constexpr size_t kMaxEntriesOfSecretDirectory = 1024;

// False if there are too many to tell.
bool add_files_within(const policy::SecretFile& top, std::vector<policy::SecretFile>& files) {
  std::vector<std::string> paths{top.path};
  for (size_t next = 0; next < paths.size(); ++next) {
    if (paths.size() > kMaxEntriesOfSecretDirectory + 1) {
      return false;
    }
    const std::string path = paths[next];
    const sys::Fd place = site::try_reach(path, O_PATH);
    const struct stat status = place ? sys::stat_fd(place.get()) : (struct stat){};
    if (S_ISREG(status.st_mode)) {
      files.push_back({top.role, path, status});
    } else if (const sys::Fd directory = site::try_reach(path, O_RDONLY | O_DIRECTORY)) {
      for (const std::string& name : sys::list_directory(directory.get())) {
        paths.push_back(sys::join_path(path, name));
      }
    }
  }
  return true;
}

}  // namespace

Fence::Fence(const site::Site& site)
    : mounts_(sys::read_mount_table("/proc/self/mountinfo")),
      secret_files_(policy::find_secret_files(site.policy_document, site.config.path())) {
  guarded_ = {{"config", site.config.path(), regions_of(site.config.fd(), kWithMounts)},
              {"data", site.data.path(), regions_of(site.data.fd(), kWithMounts)},
              {"state", site.state_root, regions_of_path(site.state_root, kWithMounts)}};
}

Fence::Regions Fence::regions_of(int fd, sys::Depth depth, std::string_view beneath) const {
  const std::string path = sys::clean_path(sys::join_path(sys::path_of(fd), beneath));
  const uint64_t own_mount = sys::mount_id(fd);
  Regions regions{{std::nullopt, path}};
  for (const sys::MountEntry& mount : mounts_) {
    std::string inner;
    if (mount.id == own_mount && sys::path_within(path, mount.point)) {
      inner = sys::clean_path(sys::join_path(mount.root, path.substr(mount.point.size())));
    } else if (depth == kWithMounts && sys::path_within(mount.point, path)) {
      inner = mount.root;
    } else {
      continue;
    }
    regions.push_back({mount.device, inner});
    for (const std::string& layer : mount.layers) {
      regions.push_back({std::nullopt, sys::clean_path(sys::join_path(layer, inner))});
    }
  }
  return regions;
}

// The path need not exist yet.
Fence::Regions Fence::regions_of_path(const std::string& path, sys::Depth depth) const {
  std::string existing = sys::clean_path(path);
  const std::string whole = existing;
  sys::Fd place;
  while (!(place = site::try_reach(existing, O_PATH)) && existing != "/") {
    existing = sys::parent_path(existing);
  }
  return regions_of(place.get(), depth, std::string_view(whole).substr(existing.size()));
}

bool Fence::lies_in(const Regions& inner, const Regions& outer) {
  return std::ranges::any_of(inner, [&](const Region& one) {
    return std::ranges::any_of(outer, [&](const Region& other) {
      return one.device == other.device && sys::path_within(one.path, other.path);
    });
  });
}

void Fence::require_apart(int fd, std::string_view what) const {
  const Regions shown = regions_of(fd, kWithMounts);
  for (const Guarded& guarded : guarded_) {
    const bool contains = lies_in(guarded.regions, shown);
    if (contains || lies_in(shown, guarded.regions)) {
      const std::string cause = fmt::format("{} {} runwax's {} directory", what,
                                            contains ? "contains" : "lies inside", guarded.role);
      throw Refusal(code::kProtectedDirectory, fmt::format("{}, {}", cause, guarded.path),
                    "choose a directory that is apart from it", cause);
    }
  }
}

std::vector<std::string> Fence::hidden_names(const Regions& home, const Regions& shown) {
  std::vector<std::string> names;
  for (const Region& top : home) {
    for (const Region& part : shown) {
      if (part.device != top.device || !sys::path_within(part.path, top.path)) {
        continue;
      }
      const auto steps = sys::split(std::string_view(part.path).substr(top.path.size()), '/');
      if (!steps.empty() && steps.front().starts_with('.')) {
        names.emplace_back(steps.front());
      }
    }
  }
  return names;
}

void Fence::require_outside_homes(const Grant& grant, const std::string& asked,
                                  std::string_view what) const {
  const Regions shown = regions_of(grant.source.get(), kWithMounts);
  const Regions origin = regions_of(grant.origin_fd.get(), kWithoutMounts);
  const std::string own_home = callers_home();
  const auto refuse = [&](std::string_view fault, const std::string& path, const char* key) {
    const std::string cause = fmt::format("{} {}", what, fault);
    throw Refusal(
        code::kProtectedDirectory, fmt::format("{}, {}", cause, path),
        fmt::format("mount a project, or name that as a path's \"{}\" in the policy", key), cause);
  };
  for (const std::string& home : find_homes(grant.source_path)) {
    const sys::Fd directory = site::try_reach(home, O_PATH | O_DIRECTORY);
    const Regions top = directory ? regions_of(directory.get(), kWithoutMounts) : Regions();
    if (lies_in(top, shown)) {
      refuse("is or contains a home directory", home, "source");
    }
    // Another user's links count only for what is theirs, or they could forbid any project.
    std::vector<std::string> entries;
    if (home == own_home || lies_in(shown, top) || sys::path_within(asked, sys::clean_path(home))) {
      entries = hidden_links_in(home);
    }
    for (const std::string& name : hidden_names(top, shown)) {
      entries.push_back(sys::join_path(home, name));
    }
    for (const std::string& entry : entries) {
      const Regions hidden = regions_of_path(entry, kWithoutMounts);
      if (lies_in(shown, hidden) && !lies_in(origin, hidden)) {
        refuse("is or lies in a hidden entry of a home directory", entry, "within");
      }
    }
  }
}

bool Fence::could_show(int fd, const std::string& path) const {
  const Regions shown = regions_of(fd, kWithMounts);
  for (std::string step = path; step != "/"; step = sys::parent_path(step)) {
    const sys::Fd link = site::try_reach(step, O_PATH | O_NOFOLLOW);
    std::vector<Regions> places;
    if (step == path) {
      places.push_back(regions_of_path(path, kWithoutMounts));
    }
    if (link && S_ISLNK(sys::stat_fd(link.get()).st_mode)) {
      places.push_back(regions_of(link.get(), kWithoutMounts));
    }
    for (const Regions& place : places) {
      const auto guards_it = [&](const Guarded& one) { return lies_in(place, one.regions); };
      if ((lies_in(place, shown) || lies_in(shown, place)) &&
          std::ranges::none_of(guarded_, guards_it)) {
        return true;
      }
    }
  }
  return false;
}

void Fence::require_no_secret(int fd, std::string_view what) const {
  const Regions shown = secret_files_.empty() ? Regions() : regions_of(fd, kWithMounts);
  for (const policy::SecretFile& secret : secret_files_) {
    const Regions place = regions_of_path(secret.path, kWithoutMounts);
    if (lies_in(place, shown) || lies_in(shown, place)) {
      throw secret.exposed_by(what, secret.path, kMoveSecret);
    }
  }
}

std::vector<policy::SecretFile> Fence::secret_files_for_copy(int fd, std::string_view what) const {
  std::vector<policy::SecretFile> files = secret_files_;
  for (const policy::SecretFile& secret : secret_files_) {
    if (secret.status || !site::try_reach(secret.path, O_PATH | O_DIRECTORY)) {
      continue;
    }
    const Regions shown = regions_of(fd, kWithMounts);
    const Regions place = regions_of_path(secret.path, kWithMounts);
    if (lies_in(shown, place) || (lies_in(place, shown) && !add_files_within(secret, files))) {
      throw secret.exposed_by(what, secret.path, kMoveSecret);
    }
  }
  return files;
}

}  // namespace runwax::plan
