#pragma once

#include <optional>
#include <string>

#include "runwax/policy/starter.hpp"

// What `setup` and `doctor` find out about the host without starting a container. For
// `runwax-plan`.
namespace runwax::cli {

// Whether the caller is a user with a systemd of their own, which rootless podman asks for cgroups.
bool has_user_manager();

// How a user gets a systemd that gives cgroups. Nothing if they have one, or if none could.
std::optional<std::string> way_to_user_manager();

// Whether the user's systemd also runs while they are not logged in, as a service of theirs needs.
struct Lingering {
  bool available = false;
  std::string detail;
};

// Nothing for root, and on a host where no user's systemd gives cgroups.
std::optional<Lingering> find_lingering();

// Asks what `create` would, for a container of the caller's, and makes no cgroup.
policy::HostCapacity survey_capacity(bool systemd_cgroup);

// The file that makes podman fail a plan under another runtime.
struct HooksFile {
  bool available = false;
  std::string detail;  // its path, or the command that installs it
};

HooksFile find_hooks_file();

}  // namespace runwax::cli
