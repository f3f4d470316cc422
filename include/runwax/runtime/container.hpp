#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runwax/cgroup/cgroup.hpp"
#include "runwax/spec/config.hpp"
#include "runwax/state/store.hpp"

// A stored container and its status, for the verbs after `create`. For `runwax` and `runwax-plan`.
namespace runwax::runtime {

enum class Status { kCreating, kCreated, kRunning, kPaused, kStopped, kUnknown };

std::string_view status_name(Status status);

// Of a process that a layer above keeps beside the container.
enum class Supervision { kNone, kActive, kFinished, kAbandoned };

// The supervisor locks this file in the container's directory while it lives, and removes it once
// it has nothing left to do.
inline constexpr const char* kSupervisorLock = "supervisor.lock";

// A container that `create` has stored.
class Container {
 public:
  // Fails with ENOENT and "container does not exist".
  static Container open(const std::string& root, const std::string& id);
  // Waits for other verbs on it, and keeps them waiting while it lives.
  static Container open_locked(const std::string& root, const std::string& id);
  Container(state::Entry entry, std::optional<state::Record> record,
            std::optional<state::ProcessIdentity> process);

  [[nodiscard]] const std::string& id() const { return entry_.id(); }
  [[nodiscard]] const state::Entry& entry() const { return entry_; }
  [[nodiscard]] state::Entry& entry() { return entry_; }
  // Empty if `create` died before it saved one.
  [[nodiscard]] const state::Record& record() const { return record_; }
  [[nodiscard]] pid_t pid() const { return process_ ? process_->pid : 0; }
  // The config as `create` read it, whatever has become of the bundle.
  [[nodiscard]] spec::Config config() const;
  [[nodiscard]] bool has_cgroup() const { return !record_.cgroup.is_null(); }
  [[nodiscard]] cgroup::Cgroup cgroup() const;
  void save_record(state::Record record);
  // Without storing it.
  void note_cgroup(const cgroup::Cgroup& cgroup) { record_.cgroup = cgroup.to_json(); }
  void save_cgroup(const cgroup::Cgroup& cgroup);
  void save_process(pid_t pid);

  [[nodiscard]] state::Sighting look() const;
  [[nodiscard]] Status status() const;
  // Fails if it is unknown, for verbs that act on the answer.
  [[nodiscard]] Status known_status() const;
  [[noreturn]] void fail_unknown() const;
  // The OCI state, as hooks get it. Its last key is `pid`.
  [[nodiscard]] json::Value oci_state(Status status, pid_t pid) const;

  [[nodiscard]] Supervision supervision() const;
  void await_supervisor() const;

 private:
  state::Entry entry_;
  state::Record record_;
  std::optional<state::ProcessIdentity> process_;
};

}  // namespace runwax::runtime
