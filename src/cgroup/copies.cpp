#include "runwax/cgroup/copies.hpp"

#include "runwax/cgroup/files.hpp"
#include "runwax/cgroup/host.hpp"
#include "runwax/cgroup/places.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::cgroup {
namespace {

// Enough to tell whose it is. With a whole id in its name, monitors would take it for a container.
constexpr size_t kLongestCopiesStem = 24;

std::string copies_name(const Places& places) {
  const std::string run(sys::base_name(places.directory("memory")));
  return fmt::format("{}-copies-{}", run.substr(0, kLongestCopiesStem), places.token);
}

}  // namespace

std::string Places::copies_directory() const {
  const std::string own_memory = directory("memory");
  return own_memory.empty() || (unit && unified())
             ? ""
             : sys::join_path(sys::parent_path(own_memory), copies_name(*this));
}

CopiesVisit::CopiesVisit(const Cgroup& run) {
  const Places& places = *run.places_;
  const auto home = find_memory_hierarchy();
  if (!home || !run.can_limit(Controller::kMemory)) {
    return;
  }
  // On v1, a thread that moves itself does not wait for the kernel's lock on all forks.
  const char* const entrance = places.unified() ? "cgroup.procs" : "tasks";
  const std::string way_back =
      sys::join_path(directory_of(home->name, home->caller.path), entrance);
  const bool can_return = ::faccessat(AT_FDCWD, way_back.c_str(), W_OK, AT_EACCESS) == 0;
  const std::string directory = places.copies_directory();
  if (places.unit && places.unified()) {
    // Nobody can return to a login session. The scope then lasts as long as the supervisor.
    Unit{copies_name(places) + ".scope", places.unit->slice, places.unit->user}.start(::getpid(),
                                                                                      {});
  } else if (can_return) {
    if (::faccessat(AT_FDCWD, sys::parent_path(directory).c_str(), W_OK, AT_EACCESS) != 0 &&
        errno == EACCES) {
      return;  // only the run's own cgroup is delegated
    }
    if (places.unified()) {
      enable_controllers(directory);
    }
    sys::with_context("linux.cgroupsPath", [&] { sys::make_directories(directory, 0755); });
    if (read_field(directory, "cgroup.events", "frozen") == 1) {
      return;  // the container is refused for that
    }
    write_control(directory, entrance, "0");
  }
  if (can_return) {
    way_back_ = way_back;
  }
}

CopiesVisit::~CopiesVisit() {
  try {
    leave();
  } catch (const std::exception& error) {
    sys::log_warning(error.what());
  }
}

void CopiesVisit::leave() {
  if (const auto way_back = std::exchange(way_back_, std::nullopt)) {
    sys::write_control(AT_FDCWD, *way_back, "0");
  }
}

}  // namespace runwax::cgroup
