#include "restraints.hpp"

#include <array>

#include "runwax/sys/error.hpp"

namespace runwax::checkpoint {
namespace {

constexpr std::array<std::pair<const char*, const char*>, 9> kKeys{{{"process", "user"},
                                                                    {"process", "capabilities"},
                                                                    {"process", "rlimits"},
                                                                    {"process", "apparmorProfile"},
                                                                    {"process", "selinuxLabel"},
                                                                    {"root", "readonly"},
                                                                    {"linux", "seccomp"},
                                                                    {"linux", "maskedPaths"},
                                                                    {"linux", "readonlyPaths"}}};

// The same for two values that differ only in the order of keys, or in members that say nothing.
// Engines rewrite a config in such ways.
std::string canonical(const json::Node& node) {
  std::string text;
  if (node.kind() == json::Kind::kObject) {
    std::map<std::string_view, std::string> members;
    for (const auto& [key, member] : node.members()) {
      members[key] = canonical(member);
    }
    for (const auto& [key, value] : members) {
      text += value.empty() ? "" : fmt::format("{}:{},", key, value);
    }
    return text.empty() ? "" : "{" + text + "}";
  }
  if (node.kind() == json::Kind::kArray) {
    for (const json::Node& item : node.items()) {
      text += canonical(item) + ",";
    }
    return text.empty() ? "" : "[" + text + "]";
  }
  text = node ? json::dump(node.value()) : "";
  return text == "false" || text == "\"\"" ? "" : text;
}

}  // namespace

Restraints restraints_of(const json::Document& config) {
  Restraints restraints;
  for (const auto& [section, key] : kKeys) {
    const json::Node node = config.root()[section][key];
    // No capabilities at all is the tightest choice, and not the lack of one.
    const bool says_none = node && std::string_view(key) == "capabilities";
    const std::string value = canonical(node);
    restraints[fmt::format("{}.{}", section, key)] = says_none && value.empty() ? "{}" : value;
  }
  return restraints;
}

void require_restraints(const Restraints& saved, const json::Document& config, bool relabelled) {
  for (const auto& [key, wanted] : restraints_of(config)) {
    const bool is_label = key == "process.apparmorProfile" || key == "process.selinuxLabel";
    if (const auto had = saved.find(key); had != saved.end() && !wanted.empty() &&
                                          wanted != had->second && !(is_label && relabelled)) {
      sys::fail("{}: the checkpoint was made with another value, which a restore would keep; {}",
                key, is_label ? "pass --lsm-profile to replace it" : "set it as it was then");
    }
  }
}

}  // namespace runwax::checkpoint
