#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runwax/launch/launch.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/message.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/root.hpp"

// One function for each step of a launch, and the state that they share. They run in the
// container's process, before exec.
namespace runwax::init {

// What earlier steps leave for later ones.
struct Context {
  const launch::Launch& launch;
  int channel = -1;
  std::optional<sys::Procfs> procfs;
  std::optional<sys::Procfs> sysctls;
  std::optional<sys::Root> opened_root;
  sys::Fd null_device;
  sys::Fd empty_mount;
  // Neighbours in /dev and /sys/fs/cgroup share one lookup. Whatever may cover it must clear it.
  std::pair<std::string, sys::Fd> last_parent;
  sys::Fd terminal;
  std::vector<std::string> env;
  std::string executable;

  [[nodiscard]] const sys::Root& root() const;
  // The directory in the root that holds `path`, or -1 if it cannot be opened.
  int try_parent_of(const std::string& path);
  // Makes it if it is missing.
  int parent_of(const std::string& path);
  [[nodiscard]] const sys::Procfs& proc() const;
  // Fails on any other message, and when the runtime has gone.
  [[nodiscard]] sys::Message<launch::Signal> await(launch::Signal expected) const;
};

// Binds the file or directory `source` over `target`, and gives the new mount.
sys::Fd bind_onto(int source, int target);

void run(Context& context, const launch::JoinCgroup& step);
void run(Context& context, const launch::JoinNamespaces& step);
void run(Context& context, const launch::MakeNamespace& step);
void run(Context& context, const launch::MakeTimeNamespace& step);
void run(Context& context, const launch::AwaitRuntime& step);
void run(Context& context, const launch::PauseForRuntime& step);
void run(Context& context, const launch::DenyInspection& step);
void run(Context& context, const launch::BecomeNamespaceOwner& step);
void run(Context& context, const launch::WriteProcFile& step);
void run(Context& context, const launch::SetSysctl& step);
void run(Context& context, const launch::SetUtsNames& step);
void run(Context& context, const launch::RaiseLoopback& step);
void run(Context& context, const launch::JoinKeyring& step);
void run(Context& context, const launch::OpenRoot& step);
void run(Context& context, const launch::AdoptRoot& step);
void run(Context& context, const launch::MountFilesystem& step);
void run(Context& context, const launch::BindMount& step);
void run(Context& context, const launch::AttachMount& step);
void run(Context& context, const launch::ChangeMount& step);
void run(Context& context, const launch::Remount& step);
void run(Context& context, const launch::MakeDevice& step);
void run(Context& context, const launch::BindDevices& step);
void run(Context& context, const launch::MakeSymlink& step);
void run(Context& context, const launch::MakeDirectory& step);
void run(Context& context, const launch::MakeReadOnly& step);
void run(Context& context, const launch::MaskPath& step);
void run(Context& context, const launch::EnterRoot& step);
void run(Context& context, const launch::OpenTerminal& step);
void run(Context& context, const launch::TakeStdio& step);
void run(Context& context, const launch::SetRlimit& step);
void run(Context& context, const launch::SetScheduler& step);
void run(Context& context, const launch::SetIoPriority& step);
void run(Context& context, const launch::SetAffinity& step);
void run(Context& context, const launch::SetMemoryPolicy& step);
void run(Context& context, const launch::SetPersonality& step);
void run(Context& context, const launch::CloseDescriptors& step);
void run(Context& context, const launch::BecomeUser& step);
void run(Context& context, const launch::SetCapabilities& step);
void run(Context& context, const launch::DenyNewPrivileges& step);
void run(Context& context, const launch::LoadFilter& step);
void run(Context& context, const launch::PrepareEnvironment& step);
void run(Context& context, const launch::FindExecutable& step);
void run(Context& context, const launch::RunHooks& step);
void run(Context& context, const launch::AwaitStart& step);
void run(Context& context, const launch::Execute& step);
void run(Context& context, const launch::Call& step);

}  // namespace runwax::init
