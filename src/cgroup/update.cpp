#include "runwax/cgroup/files.hpp"
#include "runwax/cgroup/places.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cgroup {
namespace {

[[noreturn]] void fail_for_lack_of_file(const Places& places, const Setting& setting) {
  const std::string_view controller = setting.controller();
  const std::string directory = places.directory(controller);
  const std::string present = read_control(directory, "cgroup.controllers").value_or("");
  if (places.unified()
          ? controller == "cgroup" || sys::contains(sys::split(present, ' '), controller)
          : !directory.empty()) {
    sys::fail("this kernel has no {}; remove the setting", setting.file);
  }
  if (places.rootless && places.own.empty()) {
    sys::fail(
        "cannot set {} limit: container could not join or create cgroup; delegate one to this "
        "user, or remove the setting",
        controller);
  }
  if (places.own.empty()) {
    sys::fail("with --cgroup-manager disabled there is no cgroup; remove the setting");
  }
  if (places.rootless) {
    sys::fail("the {} controller is not delegated to this user; delegate it, or remove the setting",
              controller);
  }
  sys::fail("the {} controller is not available {}; enable it, or remove the setting", controller,
            directory.empty() ? "on this host" : "in " + directory);
}

// False if there is no such file.
bool try_write(const std::string& directory, const std::string& file, const std::string& value) {
  if (directory.empty() || file.empty()) {
    return false;
  }
  try {
    write_control(directory, file, value);
    return true;
  } catch (const sys::Error& error) {
    if (error.code() == ENOENT && !path_exists(sys::join_path(directory, file))) {
      return false;
    }
    if (error.code() == EBUSY && file.starts_with("memory.")) {
      sys::fail("unable to set memory limit to {}: the container uses more", value);
    }
    throw;
  }
}

// v1's soft limit promises nothing: it only says whom to squeeze first. So where it would have no
// effect, that is worth a warning and no more.
void apply_soft_limit(const std::string& directory, const Setting& setting) {
  // Newer kernels take the write and drop it, and real-time ones refuse even a read.
  const bool holds =
      read_control(directory, setting.file) && try_write(directory, setting.file, setting.value) &&
      read_number(directory, setting.file) <= sys::parse_number<uint64_t>(setting.value);
  if (!holds && !setting.optional) {
    sys::log_warning(fmt::format("linux.resources.{}: has no effect, since {}", setting.key,
                                 directory.empty() ? "the container has no memory cgroup"
                                                   : "this kernel ignores it on cgroup v1"));
  }
}

void apply_setting(const Places& places, const Setting& setting) {
  sys::with_context("linux.resources." + setting.key, [&] {
    const std::string directory = places.directory(setting.controller());
    if (setting.file == "memory.soft_limit_in_bytes") {
      apply_soft_limit(directory, setting);
    } else if (!try_write(directory, setting.file, setting.value) &&
               !try_write(directory, setting.other_file, setting.other_value) &&
               !setting.optional) {
      fail_for_lack_of_file(places, setting);
    }
  });
}

// v2 and systemd take quota and period together.
void complete_cpu(const Places& places, spec::Cpu& cpu) {
  if (is_set(cpu.quota) == is_set(cpu.period)) {
    return;
  }
  const std::string directory = places.directory("cpu");
  const std::string present = places.unified()
                                  ? read_control(directory, "cpu.max").value_or("")
                                  : read_control(directory, "cpu.cfs_quota_us").value_or("") + " " +
                                        read_control(directory, "cpu.cfs_period_us").value_or("");
  if (const auto words = sys::split(present, ' '); words.size() == 2 && is_set(cpu.quota)) {
    cpu.period = sys::parse_number<uint64_t>(words[1]);
  } else if (words.size() == 2) {
    cpu.quota = sys::parse_number<int64_t>(words[0]).value_or(-1);
  }
}

// v2 limits swap alone, so a change to either of limit and total needs the other.
void complete_memory(const Places& places, const Limits& present, spec::Memory& memory) {
  if (!places.unified()) {
    return;
  }
  if (memory.swap > 0 && !is_set(memory.limit)) {
    memory.limit = present.memory ? static_cast<int64_t>(*present.memory) : -1;
  }
  if (places.ceilings.memory && memory.limit > 0 && !is_set(memory.swap)) {
    memory.swap = std::max(memory.limit.value_or(0),
                           static_cast<int64_t>(present.memory_and_swap.value_or(0)));
  }
}

// v1 refuses by itself; v2 would kill.
void refuse_limit_below_usage(const Places& places, const spec::Memory& memory) {
  const auto used = read_number(places.directory("memory"), "memory.current");
  if (memory.check_before_update && used && memory.limit > 0 &&
      std::cmp_less_equal(memory.limit.value_or(0), *used)) {
    sys::fail("linux.resources.memory.limit: rejecting memory limit {} <= usage {}",
              memory.limit.value_or(0), *used);
  }
}

// Those that can be written back as they read: one line, and not one device's among others.
std::vector<Setting> present_values(const Places& places, const std::vector<Setting>& settings) {
  std::vector<Setting> present;
  for (const Setting& setting : settings) {
    const std::string directory = places.directory(setting.controller());
    for (const std::string& file : {setting.file, setting.other_file}) {
      const auto status = directory.empty() || file.empty() || setting.controller() == "cgroup"
                              ? std::nullopt
                              : sys::try_stat(AT_FDCWD, sys::join_path(directory, file));
      if (!status || (status->st_mode & S_IRUSR) == 0 || sys::contains(setting.value, ':')) {
        continue;
      }
      if (const auto value = read_control(directory, file); value && !sys::contains(*value, '\n')) {
        present.push_back({setting.key, file, *value + "\n"});
      }
    }
  }
  return present;
}

// An engine that is told of a failure goes on showing the old limits.
void apply_or_restore(const Places& places, const std::vector<Setting>& settings) {
  const std::vector<Setting> earlier = present_values(places, settings);
  try {
    apply_settings(places, settings);
  } catch (const sys::Error&) {
    std::vector<Setting> changed;
    for (const Setting& old : earlier) {
      if (read_control(places.directory(old.controller()), old.file) != sys::trim(old.value)) {
        changed.push_back(old);
      }
    }
    try {
      apply_settings(places, changed);
    } catch (const sys::Error& error) {
      sys::log_warning(fmt::format("restore the earlier limits: {}", error.what()));
    }
    throw;
  }
}

}  // namespace

// The kernel checks some values against others, such as a limit against that with swap, or a quota
// against its period. Which must go first depends on the old values, so a refused one goes last.
void apply_settings(const Places& places, const std::vector<Setting>& settings) {
  std::vector<const Setting*> deferred;
  for (const Setting& setting : settings) {
    try {
      apply_setting(places, setting);
    } catch (const sys::Error& error) {
      if (error.code() != EINVAL) {
        throw;
      }
      deferred.push_back(&setting);
    }
  }
  for (const Setting* setting : deferred) {
    apply_setting(places, *setting);
  }
}

void Cgroup::update(const spec::Resources& resources) const {
  const Places& places = *places_;
  if (exists() && !places.marked()) {
    sys::fail("the container's cgroup is gone");
  }
  spec::Resources whole = places.ceilings.admit(resources);
  refuse_limit_below_usage(places, whole.memory);
  complete_cpu(places, whole.cpu);
  complete_memory(places, limits(), whole.memory);
  const std::vector<Setting> settings = places.unified() ? v2_settings(whole) : v1_settings(whole);
  // The kernel judges first, so that systemd never keeps a value that was refused. systemd rounds
  // a quota, so the exact values are written again.
  apply_or_restore(places, settings);
  if (const Properties properties = limit_properties(settings);
      places.unit && !properties.empty()) {
    places.unit->set(properties);
    apply_settings(places, settings);
  }
}

void Cgroup::update(const spec::IntelRdt& rdt) const {
  if (!places_->rdt) {
    sys::fail("linux.intelRdt: the container was created without it");
  }
  places_->rdt->write_schemata(rdt);
}

}  // namespace runwax::cgroup
