#pragma once

#include "runwax/layout/grants.hpp"
#include "runwax/layout/image_stamps.hpp"
#include "runwax/messages/hook.hpp"
#include "runwax/runtime/container.hpp"
#include "runwax/supervisor/egress.hpp"
#include "runwax/supervisor/process_digest.hpp"
#include "runwax/supervisor/streams.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/waiting.hpp"

// The supervisor: the process that `create` leaves outside the container, to enforce the limits and
// to see the run's last receipt signed.
namespace runwax::supervisor {

// All that `create` hands over. The supervisor closes every other descriptor.
struct Handover {
  const site::Directories& directories;
  const plan::Plan& plan;
  const runtime::Container& container;
  const cgroup::Cgroup& cgroup;
  const layout::Disk& disk;
  const layout::Grants& grants;
  const changes::LastingHome& home;
  const layout::Secrets& secrets;             // of a brokered one, only its mark
  const std::vector<std::string>& variables;  // which `create` added, and an `exec` gets too
  receipt::Signer& signer;
  Broker& broker;
  Egress& egress;
  layout::ImageStamps& image_stamps;
  const ProcessDigest& process_digest;

  digest::Digest config_digest;
  messages::ExpectedBoundary expected_boundary;
  messages::ExpectedProcess expected_process;
  messages::ExpectedStart expected_start;
  sys::Clock::time_point created;
  pid_t guard = 0;
  bool foreground = false;
  int ruleset = -1;
  sys::Fd link;
  Streams streams;
  std::vector<std::string> notes;  // for the run's stderr, as it begins
};

// The process that stays outside the container until its last receipt is signed. It gets ready
// while the container sets itself up. Unless it is put in charge, it leaves nothing behind.
class StartingSupervisor {
 public:
  explicit StartingSupervisor(Handover handover);
  StartingSupervisor(const StartingSupervisor&) = delete;
  StartingSupervisor& operator=(const StartingSupervisor&) = delete;
  ~StartingSupervisor();

  // Once the container is built. Fails if that process could sign no receipt; on return, the run's
  // receipts are its duty alone.
  void put_in_charge();
  // If the container could not be built. Refuses the run if that process has died, since its death
  // also ends the guard and so is the cause.
  void call_off();

 private:
  [[noreturn]] void refuse_for_death(sys::ExitStatus status) const;

  const site::Directories& directories_;
  receipt::Signer& signer_;
  Broker& broker_;
  sys::Fd link_;
  pid_t pid_ = 0;
};

}  // namespace runwax::supervisor
