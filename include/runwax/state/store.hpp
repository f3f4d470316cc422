#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "runwax/json/document.hpp"
#include "runwax/spec/resources.hpp"
#include "runwax/state/process.hpp"
#include "runwax/sys/fd.hpp"

// The state directory holds one directory for each container. For `runwax` and `runwax-plan`.
namespace runwax::state {

// What `create` saves for later verbs, before it makes anything that would have to be undone.
// Running containers have it stored under the names of these members.
struct Facts {
  static constexpr int kVersion = 1;
  static constexpr bool kVerbatim = true;

  std::string oci_version;
  std::string bundle;
  std::string rootfs;
  std::string created;
  uid_t owner = 0;
  spec::StringPairs annotations;
  bool own_pid_namespace = false;
  bool has_late_hooks = false;  // poststart or poststop, for which the saved config must be read
  std::string notify_socket;    // the caller's NOTIFY_SOCKET
  // With no mount namespace the mounts are the caller's to undo: the id of the one beneath them.
  std::optional<uint64_t> rootfs_covered;
  bool own_keyring = false;
  bool supervised = false;  // a process outside watches it, and has a say in `exec` and `delete`
  // What it was given as stdin, stdout and stderr, by the names that a checkpoint has for them.
  std::optional<std::vector<std::string>> streams;
};

struct Record : Facts {
  json::Value cgroup;
};

// One container's directory.
class Entry {
 public:
  // Fails if the id is taken. The entry comes back locked.
  static Entry create(const std::string& root, const std::string& id);
  // Fails with ENOENT and "container does not exist".
  static Entry open(const std::string& root, const std::string& id);

  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] const std::string& root() const { return root_; }
  [[nodiscard]] std::string path() const;
  [[nodiscard]] int fd() const { return directory_.get(); }

  // Held by each verb that changes the container, and by `create` until it is done.
  void lock();
  void unlock();
  [[nodiscard]] bool locked_by_another() const;
  [[nodiscard]] bool removed() const;

  void save_record(const Record& record) const;
  void save_config(std::string_view text) const;
  void save_process(const ProcessIdentity& process) const;
  // Nothing if `create` has not come that far.
  [[nodiscard]] std::optional<Record> load_record() const;
  [[nodiscard]] std::optional<ProcessIdentity> load_process() const;
  [[nodiscard]] json::Document load_config() const;

  void remove() const;

 private:
  Entry(std::string root, std::string id, sys::Fd directory);

  std::string root_;
  std::string id_;
  sys::Fd directory_;
  bool locked_ = false;
};

// Sorted. Empty if the state directory does not exist.
std::vector<std::string> list_ids(const std::string& root);
// For what may be lost at no cost but time. No container can have its name.
std::string cache_directory(const std::string& root);

}  // namespace runwax::state
