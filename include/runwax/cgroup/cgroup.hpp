#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runwax/json/document.hpp"
#include "runwax/spec/config.hpp"
#include "runwax/sys/fd.hpp"

// A container's cgroups, on v1 or v2: making, joining, limiting, measuring and removing them. For
// the runtime's verbs, the supervisor and the receipt hook.
namespace runwax::cgroup {

struct Options {
  std::string container_id;
  bool systemd = false;
  bool rootless = false;  // a cgroup that cannot be made is then no failure, unless limits need it
  bool disabled = false;  // the container stays in its caller's cgroups
};

// How a new process gets in. Whichever parts are present must all be used.
struct JoinHandles {
  sys::Fd unified;               // a v2 directory, for CLONE_INTO_CGROUP
  std::vector<sys::Fd> tasks;    // files to which the single-threaded process writes "0"
  bool needs_admission = false;  // the parent must call `admit` before the process goes on
};

// One mounted hierarchy, for a config's mount of type "cgroup".
struct Hierarchy {
  std::string name;       // its directory in /sys/fs/cgroup; empty on a pure v2 host
  std::string options;    // that mount it anew on v1, such as "cpu,cpuacct"; empty for v2
  std::string directory;  // the container's cgroup, or the caller's own if it has none here
};

enum class Controller { kMemory, kPids, kCpuAccounting };

// As the kernel has them. Nothing: unlimited, or not controlled.
struct Limits {
  std::optional<uint64_t> memory;
  std::optional<uint64_t> memory_and_swap;  // equals `memory` on a host without swap
  std::optional<uint64_t> pids;
};

// Nothing: this host does not count it.
struct Usage {
  std::optional<std::chrono::nanoseconds> cpu_time;
  std::optional<uint64_t> peak_memory;
  std::optional<uint64_t> peak_pids;
  std::optional<uint64_t> oom_kills;
  std::optional<uint64_t> refused_forks;
};

class OomWatch {
 public:
  OomWatch(const std::string& directory, bool unified);

  // Readable when there may be news.
  [[nodiscard]] int fd() const { return events_.get(); }
  // Whether memory ran out since the last call. Never blocks. On v1 the news comes just before
  // the kill is counted, and also when it is an ancestor whose memory ran out.
  bool take();

 private:
  std::string directory_;
  bool unified_;
  sys::Fd file_;
  sys::Fd events_;
  uint64_t kills_ = 0;
};

struct Places;

// A container's cgroups, in every hierarchy, and its Intel RDT group.
class Cgroup {
 public:
  // Decides where they will be, and makes nothing, so that the places can be stored first.
  static Cgroup locate(const spec::Config& config, const Options& options);
  static Cgroup from_json(const json::Node& stored);
  [[nodiscard]] json::Value to_json() const;

  // Both are for the time between `locate` and `create`. `create` applies the lower of config and
  // ceiling, with swap inside the memory ceiling, and `update` refuses to lift either.
  [[nodiscard]] bool can_limit(Controller controller) const;
  void set_ceilings(std::optional<uint64_t> memory_bytes, std::optional<uint64_t> pids);

  // Makes them, and sets the config's limits and device rules, with the default devices allowed.
  JoinHandles create(const spec::Config& config);
  // Moves a process in from outside, which is slow: for `needs_admission`, or without clone3.
  void admit(const spec::Config& config, pid_t pid);
  // For `exec`: the cgroups that `first` is in now, or those that `--cgroup` values name beneath.
  [[nodiscard]] JoinHandles handles_beside(pid_t first,
                                           const std::vector<std::string>& below) const;
  // Into a child cgroup, so that a namespace which the process makes does not show the limits.
  // Fails on v1, where a child would take the counts of kills and refused forks with it, and
  // if the process shares a cgroup with the caller that their user could change.
  void move_beneath(pid_t pid) const;
  [[nodiscard]] std::vector<Hierarchy> hierarchies() const;

  // Changes what is set in `resources`, device rules aside.
  void update(const spec::Resources& resources) const;
  void update(const spec::IntelRdt& rdt) const;
  [[nodiscard]] Limits limits() const;
  [[nodiscard]] Usage usage() const;
  // The `data` of a `stats` event.
  [[nodiscard]] json::Value statistics() const;
  // Nothing without a memory controller.
  [[nodiscard]] std::optional<OomWatch> watch_oom() const;

  // False for a rootless container that got none.
  [[nodiscard]] bool exists() const;
  // Child cgroups included.
  [[nodiscard]] std::vector<pid_t> processes() const;
  // In every hierarchy.
  [[nodiscard]] bool contains(pid_t pid) const;
  void signal_all(int signal) const;
  // In one pass, so a process that forks meanwhile may leave a child.
  void kill_all_but(pid_t spared) const;
  [[nodiscard]] bool frozen() const;
  void freeze() const;
  void thaw() const;
  [[nodiscard]] uint64_t oom_kills() const;
  // Kills what is left, and removes child cgroups too. Safe to repeat, and after a failed `create`.
  void destroy() const;
  // After a `create` that was killed: removes the empty cgroups that it had yet to mark as its own.
  void remove_unmarked() const;

 private:
  friend class CopiesVisit;

  std::shared_ptr<Places> places_;
};

}  // namespace runwax::cgroup
