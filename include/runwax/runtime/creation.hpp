#pragma once

#include <functional>
#include <optional>

#include "runwax/runtime/pending_process.hpp"

// The work of `create`, from a config to a process that waits for `start`. For `runwax` and
// `runwax-plan`.
namespace runwax::runtime {

struct Created {
  Container container;  // locked
  sys::Fd terminal;     // for a caller in the foreground
};

// A container in the making. Unless it is committed, all that was made for it is undone.
class Creation {
 public:
  // Claims the id.
  Creation(CreateOptions options, json::Document document, spec::Config config);
  Creation(const Creation&) = delete;
  Creation& operator=(const Creation&) = delete;
  ~Creation();

  [[nodiscard]] const spec::Config& config() const { return config_; }
  [[nodiscard]] const spec::Process& workload() const;
  [[nodiscard]] const Container& container() const { return container_; }
  [[nodiscard]] const state::Entry& entry() const { return container_.entry(); }
  [[nodiscard]] cgroup::Cgroup& cgroup() { return cgroup_; }
  // After `build`.
  [[nodiscard]] PendingProcess& process();

  // Before `build`, in place of the config's.
  void set_environment(std::vector<std::string> entries) {
    config_.process.value().env = std::move(entries);
  }
  // From then on `delete` knows where its cgroups are. Unless this was called, `build` does it.
  void save_record(bool supervised);
  // Makes the cgroup and the process, up to the point where it waits for `start`.
  // `meanwhile` is the caller's own work for the time in which that process sets itself up.
  void build(Additions additions = {}, const std::function<void()>& meanwhile = [] {});
  Created commit();

  // The parts of `build` and `commit`, for a restore, in which another program makes the process.
  cgroup::JoinHandles make_cgroup();
  void admit(pid_t pid);
  // The prestart and createRuntime hooks.
  void run_runtime_hooks(pid_t pid) const;
  // Stores it as the first process, and tells the caller of it.
  void adopt(pid_t pid, sys::Fd& terminal);

 private:
  launch::Launch make_launch(cgroup::JoinHandles handles, Additions additions) const;
  void settle_process(bool needs_admission);
  PendingProcess::Duties duties();

  CreateOptions options_;
  json::Document document_;
  spec::Config config_;
  cgroup::Cgroup cgroup_;
  Container container_;
  std::optional<PendingProcess> process_;
  bool committed_ = false;
};

}  // namespace runwax::runtime
