#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/site/directories.hpp"
#include "runwax/sys/units.hpp"

// Directories beneath a `within` path that have an alias of their own: enrolments/NAME.json.
namespace runwax::plan {

// Tells a directory from a later one at its path. A device's number may change at a reboot.
struct Identity {
  static Identity of(int directory);
  bool operator==(const Identity&) const = default;

  uint64_t inode = 0;
  int64_t born_ns = 0;  // 0 where the filesystem does not keep it
};

struct Enrolment {
  // "active", "expired" or "revoked".
  [[nodiscard]] std::string_view state() const;
  [[nodiscard]] json::Value to_json() const;

  std::string name;
  std::string under;  // the policy's path whose rules it has
  std::string directory;
  Identity identity;
  uint64_t generation = 1;  // counts the enrolments of this name
  std::optional<sys::Time> expires;
  bool revoked = false;
};

std::optional<Enrolment> find_enrolment(const site::PrivateDirectory& data,
                                        const std::string& name);
std::vector<Enrolment> list_enrolments(const site::PrivateDirectory& data);

// Takes the place of an earlier enrolment of that name.
Enrolment enroll(const site::Site& site, const std::string& directory, const std::string& under,
                 const std::string& name, std::optional<sys::Duration> ttl);
Enrolment revoke_enrolment(const site::PrivateDirectory& data, const std::string& name);

}  // namespace runwax::plan
