#pragma once

#include "egress.hpp"
#include "grants.hpp"
#include "image_stamps.hpp"
#include "process_digest.hpp"
#include "runwax/runtime/container.hpp"
#include "saved_plan.hpp"
#include "streams.hpp"
#include "waiting.hpp"

namespace runwax::planned {

// All that `create` hands over. The supervisor closes every other descriptor.
struct Charge {
  const policy::Directories& directories;
  const policy::Terms& terms;
  const runtime::Container& container;
  const cgroup::Cgroup& cgroup;
  const Disk& disk;
  const Grants& grants;
  const Secrets& secrets;
  Egress& egress;
  ImageStamps& image_stamps;
  const ProcessDigest& process_digest;
  receipt::Run run;
  digest::Digest config_digest;
  json::Value expected_boundary;
  json::Value expected_process;
  json::Value expected_start;
  Clock::time_point created;
  pid_t guard = 0;
  bool foreground = false;
  int ruleset = -1;
  sys::Fd link;
  Streams streams;
};

// Forks the process that stays outside the container until its last receipt is signed. Fails if
// that process could sign none; on return, the run's receipts are its duty alone.
void start_supervisor(Charge charge);

}  // namespace runwax::planned
