#include "runwax/state/process.hpp"

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::state {
namespace {

const std::string& current_boot_id() {
  static const std::string id(
      sys::trim(sys::read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id")));
  return id;
}

// 0 if the kernel has no such namespace, or /proc is of a PID namespace that does not hold us.
uint64_t own_namespace(const char* path) {
  const auto status = sys::try_stat_target(path);
  return status ? status->st_ino : 0;
}

// Whether /proc numbers processes as our own system calls do.
bool proc_is_ours() {
  const auto status = sys::try_read_file(AT_FDCWD, "/proc/self/status");
  const auto pids = status ? sys::find_field(*status, "NSpid") : std::nullopt;
  return pids && sys::parse_number<pid_t>(*pids) == ::getpid();
}

std::optional<uint64_t> read_start_ticks(pid_t pid) {
  constexpr size_t kStartTimeAfterName = 19;
  const sys::Fd file = sys::try_open(AT_FDCWD, fmt::format("/proc/{}/stat", pid), O_RDONLY);
  std::string line(1024, '\0');
  if (!file || ::read(file.get(), line.data(), line.size()) <= 0) {
    return std::nullopt;
  }
  // The name before it is the process's to choose, brackets and spaces included.
  const auto fields = sys::split(std::string_view(line).substr(line.rfind(')') + 1), ' ');
  return fields.size() > kStartTimeAfterName
             ? sys::parse_number<uint64_t>(fields[kStartTimeAfterName])
             : std::nullopt;
}

}  // namespace

ProcessIdentity ProcessIdentity::of(pid_t pid) {
  const auto ticks = read_start_ticks(pid);
  if (!ticks || !proc_is_ours()) {
    sys::fail("cannot find process {} in /proc; mount the procfs of this PID namespace there", pid);
  }
  return {pid, *ticks, current_boot_id(), own_namespace("/proc/self/ns/pid"),
          own_namespace("/proc/self/ns/time")};
}

Sighting look_for(const ProcessIdentity& process) {
  if (process.boot_id != current_boot_id()) {
    return {Liveness::kDead};
  }
  if (process.pid_namespace != own_namespace("/proc/self/ns/pid")) {
    return {Liveness::kUnknown};
  }
  // Opened before the start time is read, so that a match proves whose handle it is.
  sys::Fd pidfd = sys::try_open_pidfd(process.pid);
  if (!pidfd) {
    // EINVAL and ENOENT: the number is now a thread's.
    const bool gone = errno == ESRCH || errno == EINVAL || errno == ENOENT;
    return {gone ? Liveness::kDead : Liveness::kUnknown};
  }
  const auto ticks = read_start_ticks(process.pid);
  if (sys::wait_readable(pidfd.get(), std::chrono::milliseconds(0))) {
    return {Liveness::kDead};
  }
  if (ticks == process.start_ticks) {
    return {Liveness::kAlive, std::move(pidfd)};
  }
  const bool comparable =
      ticks && process.time_namespace == own_namespace("/proc/self/ns/time") && proc_is_ours();
  return {comparable ? Liveness::kDead : Liveness::kUnknown};
}

}  // namespace runwax::state
