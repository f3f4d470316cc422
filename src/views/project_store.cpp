#include "runwax/views/project_store.hpp"

#include <sys/file.h>

#include <algorithm>
#include <future>

#include "runwax/digest/digest.hpp"
#include "runwax/sys/slow_step.hpp"

namespace runwax::views {
namespace {

constexpr const char* kStoresDirectory = "stores";
// Holds the project's path. Its time is that of the store's last use.
constexpr const char* kProjectFile = "project";

// Another run may be packing the project's history.
void await_lock(const site::PrivateDirectory& store) {
  if (::flock(store.fd(), LOCK_EX | LOCK_NB) == 0) {
    return;
  }
  sys::SlowStep step("waiting for another run to store", "the project");
  // Under a limit on threads, it waits in silence.
  auto locked = std::async(std::launch::async | std::launch::deferred,
                           [&] { sys::lock_file(store.fd(), LOCK_EX, store.path()); });
  while (locked.wait_for(sys::kBetweenPulses) == std::future_status::timeout) {
    step.pulse();
  }
  locked.get();
}

site::PrivateDirectory lock_store(const site::PrivateDirectory& data, const std::string& project) {
  const site::PrivateDirectory stores = data.subdirectory(kStoresDirectory);
  for (;;) {
    site::PrivateDirectory store = stores.subdirectory(digest::of_bytes(project).hex());
    await_lock(store);
    if (sys::stat_fd(store.fd()).st_nlink > 0) {  // otherwise it was pruned while we waited
      return store;
    }
  }
}

bool is_due(int store, const std::string& project, sys::Time before) {
  const time_t used = sys::try_stat(store, kProjectFile).value_or(sys::stat_fd(store)).st_mtime;
  struct stat status{};
  return std::chrono::system_clock::from_time_t(used) <= before ||
         (!project.empty() && ::stat(project.c_str(), &status) != 0 && errno == ENOENT);
}

}  // namespace

ProjectStore::ProjectStore(const site::PrivateDirectory& data, const std::string& project)
    : directory_(lock_store(data, project)) {
  if (::utimensat(directory_.fd(), kProjectFile, nullptr, 0) != 0) {
    sys::create_file(directory_.fd(), kProjectFile, project, 0600);
    // A CI runner checks each job out at a new path, and nobody calls `prune` there.
    prune_stores(data, {}, /*dry_run=*/false);
  }
}

std::vector<std::string> prune_stores(const site::PrivateDirectory& data, sys::Time before,
                                      bool dry_run) {
  const auto stores = data.try_subdirectory(kStoresDirectory);
  if (!stores) {
    return {};
  }
  std::vector<std::string> projects;
  for (const std::string& name : sys::list_directory(stores->fd())) {
    const sys::Fd store = sys::try_open(stores->fd(), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (!store || ::flock(store.get(), LOCK_EX | LOCK_NB) != 0) {
      continue;
    }
    std::string project = sys::try_read_file(store.get(), kProjectFile).value_or("");
    if (is_due(store.get(), project, before)) {
      projects.push_back(std::move(project));
      if (!dry_run) {
        sys::remove_tree(stores->fd(), name);
      }
    }
  }
  std::erase(projects, "");
  std::ranges::sort(projects);
  return projects;
}

}  // namespace runwax::views
