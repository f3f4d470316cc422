#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/cgroup/cgroup.hpp"
#include "runwax/cgroup/rdt.hpp"
#include "runwax/cgroup/settings.hpp"
#include "runwax/cgroup/systemd.hpp"

// The inside of a `Cgroup`, which the files of this folder share. For whichever process holds one.
namespace runwax::cgroup {

// What a `Cgroup` knows. Running containers have it stored under the names of these members.
struct StoredPlaces {
  static constexpr int kVersion = 1;
  static constexpr bool kVerbatim = true;

  // The first is the anchor. It is marked with the token when it is made and removed last, so the
  // cgroups are this container's exactly as long as the mark is there.
  std::vector<Hierarchy> own;
  std::vector<Hierarchy> foreign;  // where a rootless container stays in the caller's cgroup
  std::string token;
  std::string mark_attribute;
  bool rootless = false;
  Ceilings ceilings;
  std::optional<Unit> unit;
  std::optional<RdtGroup> rdt;
};

struct Places : StoredPlaces {
  sys::Fd creation_lock;  // keeps other containers out while the cgroup is still empty

  // Whether every controller is on v2.
  [[nodiscard]] bool unified() const;
  // These are empty if the container has no such cgroup.
  [[nodiscard]] std::string v1_directory(std::string_view controller) const;
  [[nodiscard]] std::string v2_directory() const;
  [[nodiscard]] std::string directory(std::string_view controller) const;
  // See copies.hpp. Empty also if systemd makes and removes it.
  [[nodiscard]] std::string copies_directory() const;

  void mark() const;
  [[nodiscard]] bool marked() const;
};

bool has_controller(const Hierarchy& hierarchy, std::string_view controller);
void add_way_in(JoinHandles& handles, const Hierarchy& hierarchy, const std::string& directory);
void apply_settings(const Places& places, const std::vector<Setting>& settings);

}  // namespace runwax::cgroup
