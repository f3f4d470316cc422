#include "missing_limits.hpp"

#include <algorithm>

#include "host_checks.hpp"
#include "runwax/refusal/missing_control.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/disk_image.hpp"

namespace runwax::cli {

MissingLimits::MissingLimits(bool systemd_cgroup) {
  const policy::HostCapacity host = survey_capacity(systemd_cgroup);
  for (const auto& [name, available] : {std::pair{"cpu", host.limits_cpu},
                                        {"memory", host.limits_memory},
                                        {"pids", host.limits_pids}}) {
    if (!available) {
      names_.emplace_back(name);
    }
  }
}

std::vector<Refusal> MissingLimits::refusals(const policy::TemplateSettings& settings,
                                             std::span<const plan::Grant> grants) const {
  const bool lacks_disk =
      std::ranges::any_of(grants, &plan::Grant::on_disk) && !views::can_make_image();
  std::vector<Refusal> all;
  for (const policy::LimitRow& row : policy::kLimits) {
    const bool is_disk = row.name == "disk";
    if ((is_disk ? lacks_disk : sys::contains(names_, row.name)) && settings.limits[row] &&
        !settings.is_optional(row.control())) {
      all.push_back(missing_control(
          row.control(), is_disk ? "on disk it needs the host's root, loop devices and mkfs.ext4"
                                 : "this user's containers get no cgroup with that controller"));
    }
  }
  return all;
}

}  // namespace runwax::cli
