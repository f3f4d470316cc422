#include "runwax/runtime/container.hpp"

#include <sys/file.h>

#include <array>

#include "fifos.hpp"
#include "runwax/json/codec.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"

namespace runwax::runtime {
namespace {

Container load_container(state::Entry entry) {
  auto record = entry.load_record();
  auto process = entry.load_process();
  if (!record && entry.removed()) {
    throw sys::Error(fmt::format("container does not exist: {}", entry.id()), ENOENT);
  }
  return {std::move(entry), std::move(record), std::move(process)};
}

}  // namespace

std::string_view status_name(Status status) {
  constexpr std::array<std::string_view, 6> kNames{"creating", "created", "running",
                                                   "paused",   "stopped", "unknown"};
  return kNames.at(static_cast<size_t>(status));
}

Container::Container(state::Entry entry, std::optional<state::Record> record,
                     std::optional<state::ProcessIdentity> process)
    : entry_(std::move(entry)),
      record_(std::move(record).value_or(state::Record{})),
      process_(std::move(process)) {}

Container Container::open(const std::string& root, const std::string& id) {
  return load_container(state::Entry::open(root, id));
}

Container Container::open_locked(const std::string& root, const std::string& id) {
  state::Entry entry = state::Entry::open(root, id);
  entry.lock();
  return load_container(std::move(entry));
}

spec::Config Container::config() const {
  return spec::parse_config(entry_.load_config(), record_.bundle);
}

cgroup::Cgroup Container::cgroup() const {
  const json::Source stored{"the stored cgroup", "", {}};
  return cgroup::Cgroup::from_json({&stored, &record_.cgroup});
}

void Container::save_record(state::Record record) {
  entry_.save_record(record);
  record_ = std::move(record);
}

void Container::save_cgroup(const cgroup::Cgroup& cgroup) {
  if (json::Value now = cgroup.to_json(); now != record_.cgroup) {
    record_.cgroup = std::move(now);
    entry_.save_record(record_);
  }
}

void Container::save_process(pid_t pid) {
  process_ = state::ProcessIdentity::of(pid);
  entry_.save_process(*process_);
}

state::Sighting Container::look() const {
  // With none stored, `create` never committed, and the process that it made ends without it.
  return process_ ? state::look_for(*process_) : state::Sighting{state::Liveness::kDead};
}

Status Container::status() const {
  if (!process_) {
    // `create` may have finished since this was read.
    return entry_.locked_by_another() || entry_.load_process() ? Status::kCreating
                                                               : Status::kStopped;
  }
  const state::Liveness liveness = state::liveness_of(*process_);
  if (liveness != state::Liveness::kAlive) {
    return liveness == state::Liveness::kDead ? Status::kStopped : Status::kUnknown;
  }
  if (has_cgroup() && cgroup().frozen()) {
    return Status::kPaused;
  }
  return sys::try_stat(entry_.fd(), kStartFifo) ? Status::kCreated : Status::kRunning;
}

Status Container::known_status() const {
  const Status found = status();
  if (found == Status::kUnknown) {
    fail_unknown();
  }
  return found;
}

void Container::fail_unknown() const {
  sys::fail(
      "the status of container {} is unknown: its process cannot be seen from here; call runwax "
      "in the PID namespace that created it",
      id());
}

Supervision Container::supervision() const {
  // A `create` that was killed may have come as far as the lock, and not to the record.
  if (!record_.supervised && process_) {
    return Supervision::kNone;
  }
  const sys::Fd lock = sys::open_if_present(entry_.fd(), kSupervisorLock, O_RDONLY);
  if (lock && ::flock(lock.get(), LOCK_SH | LOCK_NB) < 0) {
    return Supervision::kActive;
  }
  return sys::try_stat(entry_.fd(), kSupervisorLock) ? Supervision::kAbandoned
                                                     : Supervision::kFinished;
}

void Container::await_supervisor() const {
  if (const sys::Fd lock = record_.supervised
                               ? sys::open_if_present(entry_.fd(), kSupervisorLock, O_RDONLY)
                               : sys::Fd()) {
    sys::lock_file(lock.get(), LOCK_SH, kSupervisorLock);
  }
}

json::Value Container::oci_state(Status status, pid_t pid) const {
  json::Value state = json::object({{"ociVersion", spec::kOciVersion},
                                    {"id", id()},
                                    {"status", status_name(status)},
                                    {"bundle", record_.bundle}});
  if (!record_.annotations.empty()) {
    state.add("annotations", json::encode(record_.annotations, json::Text::kVerbatim));
  }
  state.add("pid", pid);
  return state;
}

}  // namespace runwax::runtime
