#include "process_rights.hpp"

#include <sys/resource.h>

#include <algorithm>

#include "runwax/refusal/codes.hpp"
#include "runwax/refusal/refusal.hpp"

namespace runwax::planned {
namespace {

// A dump holds the run's secrets. The kernel writes no file under a limit of less than a page, but
// pipes a dump to the host's handler under any limit except 1.
rlim_t limit_against_dumps() {
  rlimit own{};
  sys::check(::getrlimit(RLIMIT_CORE, &own), "read the limit on core dumps");
  const rlimit raised{0, 1};
  return own.rlim_max > 0 || ::setrlimit(RLIMIT_CORE, &raised) == 0 ? 1 : 0;
}

}  // namespace

void require_no_extra_descriptors(const runtime::ProcessOptions& options) {
  if (options.listen_fds + options.preserved_fds > 0) {
    throw Refusal(code::kSettingDenied, "the workload would inherit open files of the host",
                  "leave out --preserve-fds and socket activation");
  }
}

void prepare_rlimits(spec::Process& process) {
  if (std::none_of(process.rlimits.begin(), process.rlimits.end(),
                   [](const spec::Rlimit& limit) { return limit.resource == RLIMIT_CORE; })) {
    const rlim_t limit = limit_against_dumps();
    process.rlimits.push_back({"RLIMIT_CORE", RLIMIT_CORE, limit, limit});
  }
  for (const spec::Rlimit& limit : process.rlimits) {
    const auto resource = static_cast<__rlimit_resource>(limit.resource);
    if (rlimit own{}; ::getrlimit(resource, &own) == 0 && own.rlim_max < limit.hard) {
      own.rlim_max = limit.hard;
      sys::check(::setrlimit(resource, &own), "process.rlimits: raise {} to {}", limit.name,
                 limit.hard);
    }
  }
}

}  // namespace runwax::planned
