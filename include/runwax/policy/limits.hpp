#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/json/document.hpp"
#include "runwax/sys/units.hpp"

namespace runwax::policy {

// An empty one is "none". The defaults are those of a template that names no limit.
struct Limits {
  std::optional<sys::Duration> wall = std::chrono::minutes(10);
  std::optional<sys::Duration> idle;
  std::optional<sys::Duration> cpu;
  std::optional<uint64_t> memory;  // bytes
  std::optional<uint64_t> pids;
  std::optional<uint64_t> disk = uint64_t{1} << 30;
  std::optional<uint64_t> output = uint64_t{10} << 20;

  // In seconds and bytes, with null for none.
  [[nodiscard]] json::Value to_json() const;
  static Limits from_json(const json::Node& saved);

  // Each takes one of `limit_names`, and text as the policy has it.
  void set(std::string_view name, std::string_view text);
  [[nodiscard]] std::string text(std::string_view name) const;
  // In milliseconds, bytes or processes.
  [[nodiscard]] std::optional<uint64_t> amount(std::string_view name) const;
};

const std::vector<std::string>& limit_names();
json::Value seconds_json(const std::optional<sys::Duration>& duration);

}  // namespace runwax::policy
