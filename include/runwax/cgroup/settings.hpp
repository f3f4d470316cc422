#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/spec/resources.hpp"

// `linux.resources` as writes to control files. Nothing here touches a cgroup. For `create` and
// `update`.
namespace runwax::cgroup {

struct Setting {
  std::string key;  // beneath linux.resources
  std::string file;
  std::string value;
  bool optional = false;  // without the file, the host behaves as was asked
  // For a kernel that lacks `file`.
  std::string other_file;
  std::string other_value;

  [[nodiscard]] std::string_view controller() const;
};

std::vector<Setting> v1_settings(const spec::Resources& resources);
std::vector<Setting> v2_settings(const spec::Resources& resources);
uint64_t shares_to_weight(uint64_t shares);
bool host_has_swap();

struct Ceilings {
  std::optional<uint64_t> memory;  // swap included
  std::optional<uint64_t> pids;
  // What the config had. Engines do not know that it was lowered, and send it with each update.
  struct {
    std::optional<int64_t> memory;
    std::optional<int64_t> swap;
    std::optional<int64_t> pids;
  } asked{};

  // An absent node has none, as the first release stored it.
  static Ceilings from_json(const json::Node& stored);
  [[nodiscard]] json::Value to_json() const;

  [[nodiscard]] bool any() const { return memory || pids; }
  // For `create`. Fails on a setting that would get around a ceiling.
  [[nodiscard]] spec::Resources lower(spec::Resources resources) const;
  void remember(const spec::Resources& of_config);
  // For `update`. Lowers what an engine sends unasked, and fails on any other limit that is higher.
  [[nodiscard]] spec::Resources admit(spec::Resources resources) const;
};

// Engines send 0 for a limit that is not set.
template <typename Number>
bool is_set(const std::optional<Number>& limit) {
  return limit && *limit != 0;
}

}  // namespace runwax::cgroup
