#include <linux/nsfs.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>

#include "controls.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::hook {
namespace {

// With their modules loaded, the kernel puts these into every namespace. They lead nowhere.
constexpr std::array<std::string_view, 10> kBuiltInInterfaces{
    "lo",      "tunl0",   "sit0",    "ip6tnl0",  "gre0",
    "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6gre0"};

// 0 if the kernel does not show it to us.
ino_t inode_of_related(const sys::Fd& space, unsigned long relation) {
  const sys::Fd related(::ioctl(space.get(), relation));
  return related ? sys::stat_fd(related.get()).st_ino : 0;
}

class Namespaces {
 public:
  Namespaces(const HeldProcess& process, const std::optional<messages::Namespaces>& first)
      : process_(process), first_(first) {}

  // Why the process's namespace of this kind is not a private one that `owner` rules.
  [[nodiscard]] std::string_view fault(const std::string& kind, ino_t owner) const {
    const sys::Fd space = process_.open("ns/" + kind, O_RDONLY);
    const sys::Fd own = sys::open_file(AT_FDCWD, "/proc/self/ns/" + kind, O_RDONLY);
    const struct stat status = sys::stat_fd(space.get());
    if (sys::same_file(status, sys::stat_fd(own.get()))) {
      return "the process shares a namespace with the host";
    }
    if (first_ && !sys::contains(*first_, messages::Namespaces::value_type(kind, status.st_ino))) {
      return "the process is not in the run's namespace";
    }
    return unless(owner != 0 && inode_of_related(space, NS_GET_USERNS) == owner,
                  "the namespace belongs to the wrong user namespace");
  }

 private:
  const HeldProcess& process_;
  const std::optional<messages::Namespaces>& first_;
};

bool has_loopback_alone(const HeldProcess& process) {
  const std::string table = process.read("net/dev");
  const auto lines = sys::split(table, '\n');
  return std::all_of(lines.begin(), lines.end(), [](std::string_view line) {
    const size_t colon = line.find(':');
    return colon == std::string_view::npos ||
           sys::contains(kBuiltInInterfaces, sys::trim(line.substr(0, colon)));
  });
}

std::string_view first_fault(std::initializer_list<std::string_view> faults) {
  const auto* found = std::find_if(faults.begin(), faults.end(),
                                   [](std::string_view fault) { return !fault.empty(); });
  return found == faults.end() ? "" : *found;
}

}  // namespace

// The mount namespace must be the workload's own, since that is what locks its mounts. The others
// must be the guard's, so that the workload's capabilities have no power over them.
void check_namespaces(const HeldProcess& process, const std::optional<messages::Namespaces>& first,
                      Controls& controls) {
  const sys::Fd user = process.open("ns/user", O_RDONLY);
  const ino_t workloads = sys::stat_fd(user.get()).st_ino;
  const ino_t guards = inode_of_related(user, NS_GET_PARENT);
  const Namespaces spaces(process, first);
  controls.record("user_namespace", "nested inside the guard's", spaces.fault("user", guards));
  controls.record("mount_namespace", "private, with locked mounts", spaces.fault("mnt", workloads));
  controls.record("pid_namespace", "private, as are IPC, UTS and cgroup",
                  first_fault({spaces.fault("pid", guards), spaces.fault("ipc", guards),
                               spaces.fault("uts", guards), spaces.fault("cgroup", guards)}));
  controls.record(
      "network_namespace", "private, with loopback alone",
      first_fault({spaces.fault("net", guards),
                   unless(has_loopback_alone(process), "it has an interface beside loopback")}));
}

}  // namespace runwax::hook
