#include "runwax/runtime/id_maps.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::runtime {
namespace {

struct MapKind {
  std::string_view key;
  std::string_view file;
  std::string_view tool;
  int capability;
};

constexpr MapKind kUidMap{"linux.uidMappings", "uid_map", "newuidmap", CAP_SETUID};
constexpr MapKind kGidMap{"linux.gidMappings", "gid_map", "newgidmap", CAP_SETGID};

void map_with_tool(pid_t process, const MapKind& kind, std::span<const spec::IdMapping> map) {
  const auto tool = sys::find_program(kind.tool);
  if (!tool) {
    sys::fail("mapping ids that are not the caller's needs {}; install the package uidmap",
              kind.tool);
  }
  sys::Command command{.path = *tool, .arguments = {*tool, std::to_string(process)}};
  for (const spec::IdMapping& range : map) {
    for (const uint32_t number : {range.container_id, range.host_id, range.size}) {
      command.arguments.push_back(std::to_string(number));
    }
  }
  if (const auto result = sys::run_command(command); !result.success()) {
    sys::fail("{}: {}", kind.tool, result.describe_failure());
  }
}

void write_id_map(pid_t process, const MapKind& kind, std::span<const spec::IdMapping> map,
                  uint32_t own_id) {
  const sys::Procfs procfs;
  if (!sys::has_capability(kind.capability)) {
    if (map.size() != 1 || map[0].size != 1 || map[0].host_id != own_id) {
      map_with_tool(process, kind, map);
      return;
    }
    if (kind.capability == CAP_SETGID) {
      procfs.write(fmt::format("{}/setgroups", process), "deny");
    }
  }
  procfs.write(fmt::format("{}/{}", process, kind.file), format_id_map(map));
}

// A child that does nothing but be in a user namespace.
class Occupant {
 public:
  // A new namespace, if none is given.
  explicit Occupant(int user_namespace) {
    sys::Pipe entered = sys::make_pipe();
    pid_ = sys::fork_child([&] {
      sys::check(
          user_namespace < 0 ? ::unshare(CLONE_NEWUSER) : ::setns(user_namespace, CLONE_NEWUSER),
          "enter a user namespace");
      hold_.write.reset();
      entered.write.reset();
      sys::read_all(hold_.read.get());
      return 0;
    });
    entered.write.reset();
    sys::read_all(entered.read.get());
  }
  Occupant(const Occupant&) = delete;
  Occupant& operator=(const Occupant&) = delete;
  ~Occupant() { sys::discard_child(pid_); }

  [[nodiscard]] pid_t pid() const { return pid_; }

 private:
  sys::Pipe hold_ = sys::make_pipe();
  pid_t pid_ = 0;
};

}  // namespace

void write_id_maps(pid_t process, const spec::IdMappings& mappings) {
  sys::with_context(kUidMap.key,
                    [&] { write_id_map(process, kUidMap, mappings.uids, ::geteuid()); });
  sys::with_context(kGidMap.key,
                    [&] { write_id_map(process, kGidMap, mappings.gids, ::getegid()); });
}

spec::IdMappings read_id_maps(pid_t process) {
  const auto read = [&](const MapKind& kind) {
    return parse_id_map(sys::read_file(AT_FDCWD, fmt::format("/proc/{}/{}", process, kind.file)));
  };
  return {read(kUidMap), read(kGidMap)};
}

spec::IdMappings read_id_maps_of(int user_namespace) {
  const Occupant occupant(user_namespace);
  return read_id_maps(occupant.pid());
}

sys::Fd make_user_namespace(const spec::IdMappings& mappings) {
  const Occupant occupant(-1);
  write_id_maps(occupant.pid(), mappings);
  return sys::open_file(AT_FDCWD, fmt::format("/proc/{}/ns/user", occupant.pid()), O_RDONLY);
}

std::string format_id_map(std::span<const spec::IdMapping> map) {
  std::string text;
  for (const spec::IdMapping& range : map) {
    text += fmt::format("{} {} {}\n", range.container_id, range.host_id, range.size);
  }
  return text;
}

std::vector<spec::IdMapping> parse_id_map(std::string_view text) {
  std::vector<spec::IdMapping> map;
  for (const std::string_view line : sys::split(text, '\n')) {
    const auto fields = sys::split(line, ' ');
    const auto field = [&](size_t index) {
      const auto number =
          index < fields.size() ? sys::parse_number<uint32_t>(fields[index]) : std::nullopt;
      if (!number) {
        sys::fail("read an id map: unexpected line \"{}\"", line);
      }
      return *number;
    };
    map.push_back({field(0), field(1), field(2)});
  }
  return map;
}

}  // namespace runwax::runtime
