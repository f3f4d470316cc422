#include "runwax/state/process.hpp"

#include <array>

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

constexpr size_t kStateField = 3;
constexpr size_t kStartTimeField = 22;

std::optional<uint64_t> start_ticks_in(const std::vector<std::string>& fields) {
  return fields.size() > kStartTimeField ? sys::parse_number<uint64_t>(fields[kStartTimeField])
                                         : std::nullopt;
}

std::optional<uint64_t> read_start_ticks(pid_t pid) {
  return start_ticks_in(read_stat_fields(std::to_string(pid)));
}

// A process never changes its own.
uint64_t own_pid_namespace() {
  thread_local std::pair<pid_t, uint64_t> known;
  if (known.first != ::getpid() || known.second == 0) {
    known = {::getpid(), own_namespace("/proc/self/ns/pid")};
  }
  return known.second;
}

}  // namespace

std::vector<std::string> read_stat_fields(const std::string& process) {
  const sys::Fd file = sys::try_open(AT_FDCWD, "/proc/" + process + "/stat", O_RDONLY);
  std::array<char, 2048> bytes{};
  const ssize_t size = file ? ::read(file.get(), bytes.data(), bytes.size()) : 0;
  const std::string_view line(bytes.data(), static_cast<size_t>(std::max<ssize_t>(size, 0)));
  // The name is the process's to choose, brackets and spaces included.
  const auto after_name = sys::split(sys::trim(line.substr(line.rfind(')') + 1)), ' ');
  std::vector<std::string> fields(kStateField);
  fields.insert(fields.end(), after_name.begin(), after_name.end());
  return fields;
}

ProcessIdentity ProcessIdentity::of(pid_t pid) {
  const auto ticks = read_start_ticks(pid);
  if (!ticks || !proc_is_ours()) {
    sys::fail("cannot find process {} in /proc; mount the procfs of this PID namespace there", pid);
  }
  return {pid, *ticks, current_boot_id(), own_pid_namespace(), own_namespace("/proc/self/ns/time")};
}

Sighting look_for(const ProcessIdentity& process) {
  if (process.boot_id != current_boot_id()) {
    return {Liveness::kDead};
  }
  if (process.pid_namespace != own_pid_namespace()) {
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

Liveness liveness_of(const ProcessIdentity& process) {
  if (process.boot_id == current_boot_id() && process.pid_namespace == own_pid_namespace()) {
    // A zombie may have threads that live on, which only a pidfd tells.
    const std::vector<std::string> fields = read_stat_fields(std::to_string(process.pid));
    if (start_ticks_in(fields) == process.start_ticks && fields[kStateField] != "Z" &&
        fields[kStateField] != "X") {
      return Liveness::kAlive;
    }
  }
  return look_for(process).liveness;
}

}  // namespace runwax::state
