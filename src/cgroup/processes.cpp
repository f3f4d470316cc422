#include <poll.h>

#include <algorithm>
#include <csignal>

#include "runwax/cgroup/files.hpp"
#include "runwax/cgroup/places.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/process.hpp"

namespace runwax::cgroup {
namespace {

constexpr std::chrono::seconds kFreezePatience{10};
constexpr std::chrono::seconds kSignalPatience{1};
constexpr std::chrono::seconds kDestroyPatience{30};
constexpr size_t kPidfdsAtOnce = 256;

// v1 announces nothing, and leaves a process that forked meanwhile running until it is asked again.
bool freeze_v1(const std::string& directory, Backoff& backoff) {
  for (unsigned attempt = 1;; ++attempt) {
    write_control(directory, "freezer.state", "FROZEN");
    if (read_control(directory, "freezer.state") == "FROZEN") {
      return true;
    }
    // A parent in vfork cannot freeze while its child is frozen.
    if (attempt % 16 == 0) {
      write_control(directory, "freezer.state", "THAWED");
    }
    if (!backoff.pause()) {
      return false;
    }
  }
}

bool freeze_v2(const std::string& directory, const Backoff& backoff) {
  const sys::Fd events = sys::open_file(AT_FDCWD, directory + "/cgroup.events", O_RDONLY);
  write_control(directory, "cgroup.freeze", "1");
  while (sys::read_all(events.get()).find("frozen 1") == std::string::npos) {
    pollfd changed{events.get(), POLLPRI, 0};
    if (::poll(&changed, 1, static_cast<int>(backoff.time_left().count())) == 0) {
      return false;
    }
    sys::check(::lseek(events.get(), 0, SEEK_SET), "rewind {}/cgroup.events", directory);
  }
  return true;
}

bool has_freezer(const Places& places) {
  return !places.v1_directory("freezer").empty() || !places.v2_directory().empty();
}

bool try_freeze(const Places& places, std::chrono::seconds patience) {
  Backoff backoff(patience);
  const std::string v1 = places.v1_directory("freezer");
  return v1.empty() ? freeze_v2(places.v2_directory(), backoff) : freeze_v1(v1, backoff);
}

void thaw_places(const Places& places) {
  if (const std::string v1 = places.v1_directory("freezer"); !v1.empty()) {
    write_control(v1, "freezer.state", "THAWED");
  } else {
    write_control(places.v2_directory(), "cgroup.freeze", "0");
  }
}

void require_freezer(const Places& places) {
  if (!has_freezer(places)) {
    sys::fail("the container has no cgroup with a freezer{}",
              places.rootless ? "; a rootless one needs a delegated cgroup" : "");
  }
  if (!places.marked()) {
    sys::fail("the container's cgroup is gone");
  }
}

// A PID that is still listed after its pidfd was opened has not passed to an outsider.
void signal_listed(const std::string& directory, int signal, pid_t spared = 0) {
  const std::vector<pid_t> pids = list_processes(directory);
  for (size_t next = 0; next < pids.size();) {
    std::vector<std::pair<pid_t, sys::Fd>> handles;
    for (; next < pids.size() && handles.size() < kPidfdsAtOnce; ++next) {
      if (sys::Fd pidfd = sys::try_open_pidfd(pids[next])) {
        handles.emplace_back(pids[next], std::move(pidfd));
      } else if (errno != ESRCH && errno != ENOENT && errno != EINVAL) {
        sys::fail_with(errno, "open process {}", pids[next]);
      }
    }
    const std::vector<pid_t> listed = list_processes(directory);
    for (const auto& [pid, pidfd] : handles) {
      if (pid != spared && std::binary_search(listed.begin(), listed.end(), pid)) {
        sys::send_signal(pidfd.get(), signal);
      }
    }
  }
}

// Frozen processes cannot fork out of the list.
void signal_while_frozen(const Places& places, int signal, bool must_freeze) {
  const std::string& anchor = places.own.front().directory;
  if (!must_freeze) {
    signal_listed(anchor, signal);
    return;
  }
  try {
    try_freeze(places, kSignalPatience);
    signal_listed(anchor, signal);
  } catch (const sys::Error&) {
    thaw_places(places);
    throw;
  }
  thaw_places(places);
}

// On v1 even SIGKILL waits for a thaw, and the workload may have frozen cgroups of its own.
void thaw_v1_tree(const Places& places) {
  if (const std::string freezer = places.v1_directory("freezer"); !freezer.empty()) {
    visit_tree(freezer, [](int cgroup, int /*parent*/, const std::string& /*name*/) {
      if (read_control_at(cgroup, "freezer.self_freezing") == "1") {
        sys::write_control(cgroup, "freezer.state", "THAWED");
      }
    });
  }
}

// False before Linux 5.14, and on v1.
bool kill_at_once(const Places& places) {
  const std::string v2 = places.v2_directory();
  const sys::Fd file =
      v2.empty() ? sys::Fd() : sys::try_open(AT_FDCWD, v2 + "/cgroup.kill", O_WRONLY);
  return file && ::write(file.get(), "1", 1) == 1;
}

// False while it has a process or a child.
bool try_remove(const std::string& directory, bool rootless) {
  if (::rmdir(directory.c_str()) == 0 || errno == ENOENT) {
    return true;
  }
  // A cgroup that was delegated by itself is not its user's to remove.
  if (errno != EBUSY && (!rootless || errno != EACCES)) {
    sys::fail_with(errno, "remove cgroup {}", directory);
  }
  return errno != EBUSY && list_processes(directory).empty();
}

void empty_and_remove(const Cgroup& cgroup, const Places& places, const std::string& directory) {
  Backoff backoff(kDestroyPatience);
  while (places.marked()) {
    if (!list_processes(directory).empty()) {
      cgroup.signal_all(SIGKILL);
      signal_listed(directory, SIGKILL);
    }
    for (const pid_t pid : list_processes(directory)) {
      // Briefly, because the PID may have passed to another process by now.
      if (const sys::Fd pidfd = sys::try_open_pidfd(pid);
          pidfd && !sys::wait_readable(pidfd.get(), std::chrono::milliseconds(200))) {
        break;
      }
    }
    visit_tree(directory, [](int /*cgroup*/, int parent, const std::string& name) {
      if (parent != AT_FDCWD) {
        ::unlinkat(parent, name.c_str(), AT_REMOVEDIR);
      }
    });
    if (try_remove(directory, places.rootless)) {
      return;
    }
    if (!backoff.pause()) {
      sys::fail_with(EBUSY, "remove cgroup {}", directory);
    }
  }
}

// After a `create` that was killed, its git may take a moment to go.
void remove_copies_cgroup(const Places& places) {
  const std::string directory = places.copies_directory();
  for (Backoff backoff(kDestroyPatience);
       !directory.empty() && ::rmdir(directory.c_str()) < 0 && errno == EBUSY && backoff.pause();) {
  }
}

// The unit has no process left, so systemd drops it anyway. Asking only makes that prompt.
void release_unit(const Unit& unit, bool ours) {
  try {
    ours ? unit.stop() : unit.reset_failed();
  } catch (const sys::Error& error) {
    sys::log_warning(error.what());
  }
}

}  // namespace

std::vector<pid_t> Cgroup::processes() const {
  return places_->marked() ? list_processes(places_->own.front().directory) : std::vector<pid_t>{};
}

bool Cgroup::contains(pid_t pid) const {
  const auto& own = places_->own;
  return places_->marked() && std::all_of(own.begin(), own.end(), [&](const Hierarchy& hierarchy) {
           const std::vector<pid_t> pids = list_processes(hierarchy.directory);
           return std::binary_search(pids.begin(), pids.end(), pid);
         });
}

void Cgroup::signal_all(int signal) const {
  const Places& places = *places_;
  if (!places.marked()) {
    return;
  }
  try {
    if (signal != SIGKILL || !kill_at_once(places)) {
      signal_while_frozen(places, signal, has_freezer(places) && !frozen());
    }
    if (signal == SIGKILL) {
      thaw_v1_tree(places);
    }
  } catch (const sys::Error&) {
    // systemd removes a cgroup as soon as it is empty.
    if (places.marked()) {
      throw;
    }
  }
}

void Cgroup::kill_all_but(pid_t spared) const {
  if (places_->marked()) {
    signal_listed(places_->own.front().directory, SIGKILL, spared);
  }
}

bool Cgroup::frozen() const {
  const std::string v1 = places_->v1_directory("freezer");
  const bool is_frozen = v1.empty()
                             ? read_number(places_->v2_directory(), "cgroup.freeze") == 1
                             : read_control(v1, "freezer.state").value_or("THAWED") != "THAWED";
  return is_frozen && places_->marked();
}

void Cgroup::freeze() const {
  require_freezer(*places_);
  if (!try_freeze(*places_, kFreezePatience)) {
    thaw_places(*places_);
    sys::fail("unable to freeze: a process did not stop within {} s", kFreezePatience.count());
  }
}

void Cgroup::thaw() const {
  require_freezer(*places_);
  thaw_places(*places_);
}

void Cgroup::destroy() const {
  const Places& places = *places_;
  remove_copies_cgroup(places);
  const bool ours = places.marked();
  if (ours) {
    for (auto hierarchy = places.own.rbegin(); hierarchy != places.own.rend(); ++hierarchy) {
      if (!try_remove(hierarchy->directory, places.rootless)) {
        empty_and_remove(*this, places, hierarchy->directory);
      }
    }
  }
  if (places.unit) {
    release_unit(*places.unit, ours);
  }
  if (places.rdt) {
    places.rdt->destroy();
  }
  places_->creation_lock.reset();
}

}  // namespace runwax::cgroup
