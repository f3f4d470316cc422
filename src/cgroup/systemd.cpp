#include "runwax/cgroup/systemd.hpp"

#include "runwax/sys/error.hpp"
#include "runwax/sys/install.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::cgroup {
namespace {

constexpr std::string_view kSliceSuffix = ".slice";
constexpr std::chrono::seconds kHelperPatience{90};

std::string ask_systemd(const Unit& unit, std::string_view action, const Properties& properties) {
  json::Value list = json::array();
  for (const Property& property : properties) {
    list.push(json::object({{"name", property.name},
                            {"signature", property.signature},
                            {"value", property.value},
                            {"optional", property.optional}}));
  }
  const std::string helper = sys::helper_path("runwax-systemd");
  const sys::CommandResult result = sys::run_command({
      .path = helper,
      .arguments = {helper},
      .input = json::dump(json::object(
          {{"action", action}, {"unit", unit.name}, {"user", unit.user}, {"properties", list}})),
      .timeout = kHelperPatience,
  });
  if (!result.success()) {
    sys::fail("systemd: {} {}: {}", action, unit.name,
              result.output.empty() ? result.describe_failure() : sys::trim(result.output));
  }
  return std::string(sys::trim(result.output));
}

bool is_slice_name(std::string_view slice) {
  return slice == "-.slice" ||
         (slice.ends_with(kSliceSuffix) && slice != kSliceSuffix && !slice.starts_with('-') &&
          !slice.ends_with("-.slice") && slice.find("--") == std::string_view::npos);
}

}  // namespace

Unit Unit::from_path(std::string_view cgroups_path, const std::string& container_id, bool user) {
  const std::string path =
      cgroups_path.empty() ? ":runwax:" + container_id : std::string(cgroups_path);
  const size_t first = path.find(':');
  const size_t last = path.rfind(':');
  if (first == last || path.find(':', first + 1) != last || sys::contains(path, '/')) {
    sys::fail(
        R"(linux.cgroupsPath: with --systemd-cgroup it must be "slice:prefix:name", not "{}")",
        path);
  }
  Unit unit{
      fmt::format("{}-{}.scope", path.substr(first + 1, last - first - 1), path.substr(last + 1)),
      path.substr(0, first), user};
  if (unit.slice.empty()) {
    unit.slice = user ? "user.slice" : "system.slice";
  }
  if (!is_slice_name(unit.slice)) {
    sys::fail(R"(linux.cgroupsPath: "{}" is no slice name, such as "machine.slice")", unit.slice);
  }
  if (path.ends_with(kSliceSuffix)) {
    sys::fail("linux.cgroupsPath: a container runs in a scope, so its name cannot end in .slice");
  }
  return unit;
}

// The slice a-b.slice lies in a.slice.
std::string Unit::relative_path() const {
  std::string path;
  if (slice != "-.slice") {
    for (size_t dash = slice.find('-'); dash != std::string::npos;
         dash = slice.find('-', dash + 1)) {
      path += fmt::format("{}.slice/", slice.substr(0, dash));
    }
    path += slice + "/";
  }
  return path + name;
}

std::string Unit::manager_path() const {
  const std::string path = ask_systemd(*this, "locate", {});
  return path.empty() ? "/" : path;
}

void Unit::start(pid_t pid, const Properties& properties) const {
  Properties all{{"Description", "s", "runwax container " + name},
                 {"Slice", "s", slice},
                 {"PIDs", "au", json::array({pid})},
                 {"Delegate", "b", true},
                 {"DefaultDependencies", "b", false},
                 {"MemoryAccounting", "b", true},
                 {"CPUAccounting", "b", true},
                 {"IOAccounting", "b", true},
                 {"TasksAccounting", "b", true}};
  all.insert(all.end(), properties.begin(), properties.end());
  ask_systemd(*this, "start", all);
}

void Unit::set(const Properties& properties) const {
  ask_systemd(*this, "update", properties);
}

void Unit::stop() const {
  ask_systemd(*this, "stop", {});
}

void Unit::reset_failed() const {
  ask_systemd(*this, "reset", {});
}

}  // namespace runwax::cgroup
