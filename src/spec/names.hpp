#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/json/document.hpp"
#include "runwax/spec/process.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

// What the parsers of this folder share. For `runwax` and `runwax-plan`.
namespace runwax::spec {

// A word of the config and the kernel's constant for it.
struct NamedConstant {
  std::string_view name;
  uint64_t value;
};

std::vector<std::string> names_of(std::span<const NamedConstant> table);
// Fails with the words that would do.
uint64_t constant_named(const json::Node& word, std::span<const NamedConstant> table,
                        std::string_view noun = "value");
// The union of a list of words.
uint64_t flags_named(const json::Node& words, std::span<const NamedConstant> table,
                     std::string_view noun = "flag");

// Of the mounts, devices, masked paths and read-only paths, each of which may become a mount.
inline constexpr size_t kMaxMountPoints = 20'000;

// Empty if it is absent. A path that the kernel would refuse is not copied into steps and state.
std::string bounded_path_of(const json::Node& path);
const std::string& absolute_path_of(const json::Node& path);
// From a list such as "0-3,7".
NumberMask parse_number_mask(const json::Node& list, std::string_view noun = "CPU");

// A uid or gid, 0 if absent. The last number is none: to the kernel it means "leave it as it is".
uint32_t parse_id(const json::Node& id);

}  // namespace runwax::spec
