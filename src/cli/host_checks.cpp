#include "host_checks.hpp"

#include <algorithm>
#include <cstdlib>

#include "runwax/cgroup/cgroup.hpp"
#include "runwax/cgroup/files.hpp"
#include "runwax/cgroup/host.hpp"
#include "runwax/cgroup/settings.hpp"
#include "runwax/state/users.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/install.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::cli {
namespace {

// A host that is itself a container has its share of the memory at the top of its hierarchy.
uint64_t host_memory() {
  const auto physical =
      static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(::getpagesize());
  return std::min({physical,
                   cgroup::read_number(cgroup::mount_point(""), "memory.max").value_or(physical),
                   cgroup::read_number(cgroup::mount_point("memory"), "memory.limit_in_bytes")
                       .value_or(physical)});
}

// A memory limit counts only with swap inside it. The nearest cgroup that exists shows whether the
// kernel accounts for swap.
bool can_limit_swap(const cgroup::Cgroup& planned) {
  for (const cgroup::Hierarchy& hierarchy : planned.hierarchies()) {
    for (std::string step = hierarchy.directory; sys::path_within(step, cgroup::kMountRoot);
         step = sys::parent_path(step)) {
      const auto has = [&](const char* file) { return cgroup::path_exists(step + file); };
      if (has("/memory.max") || has("/memory.limit_in_bytes")) {
        return has("/memory.swap.max") || has("/memory.memsw.limit_in_bytes");
      }
    }
  }
  return true;
}

bool systemd_could_delegate() {
  return !sys::is_host_root() && cgroup::path_exists("/sys/fs/cgroup/cgroup.controllers");
}

// A system service has no XDG_RUNTIME_DIR, and podman then looks in the usual place too.
std::string runtime_directory() {
  const char* named = std::getenv("XDG_RUNTIME_DIR");
  return named != nullptr && *named == '/' ? named : fmt::format("/run/user/{}", ::geteuid());
}

bool is_in_runtime_directory(std::string_view name) {
  return ::access(sys::join_path(runtime_directory(), name).c_str(), F_OK) == 0;
}

std::string name_of_caller() {
  const auto user = state::find_host_user(::geteuid());
  return user ? user->name : std::to_string(::geteuid());
}

std::string command_to_linger() {
  return "sudo loginctl enable-linger " + sys::shell_word(name_of_caller());
}

}  // namespace

bool has_user_manager() {
  return systemd_could_delegate() && is_in_runtime_directory("systemd/private") &&
         (is_in_runtime_directory("bus") || std::getenv("DBUS_SESSION_BUS_ADDRESS") != nullptr);
}

std::optional<std::string> way_to_user_manager() {
  const auto lingering = find_lingering();
  if (!lingering || has_user_manager()) {
    return std::nullopt;
  }
  if (is_in_runtime_directory("systemd/private")) {
    return fmt::format(
        "this user's systemd has no bus: install dbus-user-session, and then: sudo "
        "systemctl restart user@{}",
        ::geteuid());
  }
  if (const std::string usual = fmt::format("/run/user/{}", ::geteuid());
      runtime_directory() != usual) {
    return fmt::format(
        "XDG_RUNTIME_DIR leads to no systemd of this user's: unset it, or make it {}", usual);
  }
  return "this user has no systemd of their own, as in a system service: " +
         (lingering->available ? fmt::format("sudo systemctl start user@{}", ::geteuid())
                               : command_to_linger());
}

std::optional<Lingering> find_lingering() {
  if (!systemd_could_delegate() || !cgroup::path_exists("/run/systemd/system")) {
    return std::nullopt;
  }
  if (cgroup::path_exists("/var/lib/systemd/linger/" + name_of_caller())) {
    return Lingering{true, "this user's systemd runs without a login"};
  }
  return Lingering{false,
                   "a service of this user's, such as a CI runner, gets no limits without "
                   "it: " +
                       command_to_linger()};
}

policy::HostCapacity survey_capacity(bool systemd_cgroup) {
  const uint64_t memory = host_memory();
  try {
    const auto planned =
        cgroup::Cgroup::locate({}, {.container_id = "runwax-setup",
                                    .systemd = systemd_cgroup || has_user_manager(),
                                    .rootless = !sys::is_host_root()});
    return {.memory = memory,
            .limits_memory = planned.can_limit(cgroup::Controller::kMemory) &&
                             (!cgroup::host_has_swap() || can_limit_swap(planned)),
            .limits_pids = planned.can_limit(cgroup::Controller::kPids),
            .limits_cpu = planned.can_limit(cgroup::Controller::kCpuAccounting)};
  } catch (const sys::Error&) {
    return {.memory = memory};  // a container would get no cgroup either
  }
}

// podman 4 does not read the same directory under /etc.
HooksFile find_hooks_file() {
  const std::string directory = "/usr/share/containers/oci/hooks.d";
  if (const auto path = sys::join_path(directory, "runwax.json"); sys::try_stat(AT_FDCWD, path)) {
    return {true, path};
  }
  return {
      false,
      fmt::format("another runtime would ignore a plan: sudo install -m 644 -Dt {} {}", directory,
                  sys::shell_word(sys::share_path("containers/oci/hooks.d/runwax.json")))};
}

}  // namespace runwax::cli
