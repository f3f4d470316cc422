#pragma once

#include <linux/filter.h>

#include <array>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "runwax/spec/config.hpp"
#include "runwax/sys/mount.hpp"

// What a process does between clone and exec, as plain data. The runtime writes these, and the
// container's process reads them. Descriptors are borrowed from the `Launch`.
namespace runwax::launch {

// The process, its namespaces and its cgroup

struct JoinCgroup {
  std::vector<int> tasks;
};

struct NamespaceFile {
  int fd = -1;
  int flag = 0;  // CLONE_NEW*
  std::string name;
};

// The user namespace is joined after those that can be joined without it.
struct JoinNamespaces {
  std::vector<NamespaceFile> namespaces;
};

struct MakeNamespace {
  int flag = 0;  // CLONE_NEW*
  std::string name;
};

struct MakeTimeNamespace {
  std::string offsets;  // in the kernel's form
};

// Waits until the runtime has written the id maps and placed the process.
struct AwaitRuntime {};

// Stops for the runtime's hooks and whatever else it does before the root changes.
struct PauseForRuntime {};

struct DenyInspection {};

// Takes an id that the user namespace maps, without which no file can be made.
struct BecomeNamespaceOwner {
  uid_t uid = 0;
  gid_t gid = 0;
};

struct WriteProcFile {
  std::string path;  // beneath /proc
  std::string value;
};

struct SetSysctl {
  std::string path;  // beneath /proc/sys
  std::string value;
};

struct SetUtsNames {
  std::string hostname;
  std::string domainname;
};

struct RaiseLoopback {};

struct JoinKeyring {
  std::string name;
};

// The filesystem. Destinations are resolved inside the root.

struct OpenRoot {
  std::string path;
  int mount = -1;                 // a detached mount to put there, instead of what is there
  unsigned long propagation = 0;  // for every inherited mount; 0 without a mount namespace
  std::optional<std::pair<dev_t, ino_t>> identity;  // what the path must still lead to
};

// For `exec`. With no directory, the root is the joined mount namespace's.
struct AdoptRoot {
  int directory = -1;
};

struct MountFilesystem {
  std::string destination;
  std::string type;
  std::string source;
  unsigned long flags = 0;
  std::string data;
  bool keeps_mode = false;  // a tmpfs takes the mode of the directory that it covers
  bool copy_up = false;
  std::string fallback_source;  // bound instead, if the kernel refuses a new mount
  std::string root_label;       // SELinux's, for a filesystem that takes none in its `data`
};

struct LaterChange {
  sys::MountChange change;
  sys::Depth depth = sys::Depth::kTop;
};

struct BindMount {
  std::string destination;
  std::string source;
  sys::Depth depth = sys::Depth::kTop;
  sys::MountChange named;            // the flags that the options name
  uint64_t implied_clear = 0;        // cleared too, unless the kernel has locked them
  int mount_index = -1;              // the runtime can open the source of this mount of the config
  bool id_mapped = false;            // and then it must
  bool binds_link = false;           // if the source is a symlink, and not what that leads to
  bool covers_link = false;          // the same for the destination
  std::vector<LaterChange> changes;  // once it is attached
};

struct AttachMount {
  std::string destination;
  int mount = -1;
  bool covers_link = false;  // if the destination is a symlink, and not what that leads to
};

struct ChangeMount {
  std::string destination;
  sys::MountChange change;
  sys::Depth depth = sys::Depth::kTop;
};

// Of the superblock, with MS_REMOUNT.
struct Remount {
  std::string destination;
  unsigned long flags = 0;
  std::string data;
};

struct MakeDevice {
  spec::Device device;
  bool bind = false;        // the host's node, where mknod is not allowed
  bool must_match = false;  // fail if something else is already there
};

// For a user namespace, in which no device can be made. The runtime has made them on this detached
// filesystem, where each has its index as its name.
struct BindDevices {
  int mount = -1;
  std::vector<std::string> paths;
};

struct MakeSymlink {
  std::string path;
  std::string target;
  bool replace = false;
  bool must_match = false;  // fail if something else is already there
};

struct MakeDirectory {
  std::string path;
};

struct MakeReadOnly {
  std::string path;
};

struct MaskPath {
  std::string path;
  std::vector<sys::FilesystemOption> tmpfs_options;
};

enum class RootMethod { kPivot, kMove, kChroot };

struct EnterRoot {
  RootMethod method = RootMethod::kPivot;
  bool shares_mounts = false;  // unmounting the old root must not reach the host
};

// The terminal

// Sends the master to the runtime.
struct OpenTerminal {
  std::optional<spec::ConsoleSize> size;
  uid_t owner = 0;
  bool is_console = false;
};

// Starts a session, with the terminal if one was opened, and otherwise with these descriptors.
struct TakeStdio {
  std::array<int, 3> fds{0, 1, 2};
};

// The workload

struct SetRlimit {
  spec::Rlimit limit;
  bool only_raise_hard = false;
};

struct SetScheduler {
  spec::Scheduler scheduler;
};

struct SetIoPriority {
  spec::IoPriority priority;
};

// With no mask: every CPU that the cgroup allows.
struct SetAffinity {
  spec::NumberMask cpus;
};

struct SetMemoryPolicy {
  spec::MemoryPolicy policy;
};

struct SetPersonality {
  unsigned long persona = 0;
};

// Closes all but the preserved ones, the channels and these.
struct CloseDescriptors {
  std::vector<int> kept;
};

// Takes the user's ids and capabilities, and enters the working directory.
struct BecomeUser {
  spec::User user;
  spec::Capabilities capabilities;
  std::string cwd;
  bool keeps_admin = false;   // CAP_SYS_ADMIN, to load a filter, until `SetCapabilities`
  bool keeps_groups = false;  // the caller's, in place of the user's additional ones
};

struct SetCapabilities {
  spec::Capabilities capabilities;
};

struct DenyNewPrivileges {};

// Sends the runtime the listener, if the flags ask for one.
struct LoadFilter {
  std::vector<sock_filter> program;
  unsigned flags = 0;
  bool sends_listener = false;  // itself, to a runtime that may not fetch it by its number
};

// Completes the environment with what only the inside knows: HOME and LISTEN_PID.
struct PrepareEnvironment {
  std::vector<std::string> env;
  uid_t uid = 0;
  bool names_listener = false;
};

struct FindExecutable {
  std::string name;
};

struct RunHooks {
  std::vector<spec::Hook> hooks;
  std::string state_before_pid;  // the state's JSON, up to the value of its last key
  bool in_workload_environment = false;
};

// Reports that the process is made, and waits for the runtime to commit and then for `start`.
struct AwaitStart {};

struct Execute {
  std::vector<std::string> args;
};

// What the steps of a layer above may use.
struct Descriptors {
  int channel = -1;  // to the runtime that is creating the process
  int report = -1;   // to the one that starts it; the same, for `exec`
  int procfs = -1;   // the runtime's /proc
};

// A step whose code belongs to a layer above.
struct Call {
  std::function<void(const Descriptors&)> function;
};

using Action = std::variant<
    JoinCgroup, JoinNamespaces, MakeNamespace, MakeTimeNamespace, AwaitRuntime, PauseForRuntime,
    DenyInspection, BecomeNamespaceOwner, WriteProcFile, SetSysctl, SetUtsNames, RaiseLoopback,
    JoinKeyring, OpenRoot, AdoptRoot, MountFilesystem, BindMount, AttachMount, ChangeMount, Remount,
    MakeDevice, BindDevices, MakeSymlink, MakeDirectory, MakeReadOnly, MaskPath, EnterRoot,
    OpenTerminal, TakeStdio, SetRlimit, SetScheduler, SetIoPriority, SetAffinity, SetMemoryPolicy,
    SetPersonality, CloseDescriptors, BecomeUser, SetCapabilities, DenyNewPrivileges, LoadFilter,
    PrepareEnvironment, FindExecutable, RunHooks, AwaitStart, Execute, Call>;

}  // namespace runwax::launch
