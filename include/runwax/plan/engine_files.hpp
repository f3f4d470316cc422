#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/spec/config.hpp"

// Flags such as --add-host, --dns and --tz are no keys of config.json. They show only in the files
// that an engine keeps for a container, which this reads. For `create`, `check` and the supervisor.
namespace runwax::plan {

class Fence;
struct ListedImage;

struct EngineFile {
  enum class Keeper { kPodman, kDocker, kKubelet };

  Keeper keeper = Keeper::kPodman;
  std::string path;
  bool is_shared = false;  // with the other containers of a pod
};

// Nothing unless the mount's source is where one of these engines keeps that file of /etc.
std::optional<EngineFile> find_engine_file(const spec::Mount& mount, const spec::Config& config);
// Whether every such file of the engine's own would be found.
bool has_known_engine(const spec::Config& config);

// Lines of /etc/hosts, each an address and its names.
using HostLines = std::vector<std::vector<std::string>>;

// Whether it gives localhost the address that a run has for it anyway.
bool is_usual_localhost(const std::vector<std::string>& line);
// Those of --add-host or hostAliases, without the engine's own and those that it took from the
// host.
HostLines added_host_lines(EngineFile::Keeper keeper, std::string_view text,
                           std::string_view hosts_of_host, const std::string& hostname);
// Names a word of podman's resolv.conf that seems to come from --dns or its like. That is a guess,
// since podman has defaults of its own.
std::optional<std::string> advise_on_resolver(std::string_view text,
                                              std::string_view resolvers_of_host);
// Refuses --publish, and Docker's --dns and its like.
void require_default_network(const spec::Config& config);

// The zone file that the mount at /etc/localtime offers, or a refusal.
std::string read_zone_file(const spec::Mount& mount, const spec::Config& config,
                           const Fence& fence);

// By the engine's store, or else by the annotations. A name that cannot be found is no failure.
// `listed` is null unless the engine is podman.
std::optional<std::string> find_claimed_image(const spec::Config& config,
                                              const ListedImage* listed);

}  // namespace runwax::plan
