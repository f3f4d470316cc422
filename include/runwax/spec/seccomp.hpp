#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/json/document.hpp"

// `linux.seccomp`. Actions, operators, flags and architectures keep the spec's SCMP_* names. For
// `runwax` and `runwax-plan`.
namespace runwax::spec {

struct SeccompArgument {
  unsigned index = 0;
  uint64_t value = 0;
  uint64_t value_two = 0;
  std::string op;
};

struct SeccompRule {
  std::vector<std::string> names;
  std::string action;
  std::optional<uint16_t> errno_ret;
  std::vector<SeccompArgument> arguments;
};

struct Seccomp {
  std::string default_action;
  std::optional<uint16_t> default_errno_ret;
  std::vector<std::string> architectures;
  std::optional<std::vector<std::string>> flags;
  std::string listener_path;
  std::string listener_metadata;
  std::vector<SeccompRule> rules;
};

// The names that the OCI spec knows.
std::span<const std::string_view> seccomp_actions();
std::span<const std::string_view> seccomp_operators();
std::span<const std::string_view> seccomp_architectures();
std::span<const std::string_view> seccomp_flags();

// An absent node gives nothing.
std::optional<Seccomp> parse_seccomp(const json::Node& seccomp);

}  // namespace runwax::spec
