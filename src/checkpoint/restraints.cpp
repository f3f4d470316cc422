#include "restraints.hpp"

#include <algorithm>
#include <array>

#include "externals.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"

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

// All but a bind mount's source, which a restore takes from the config.
std::string canonical(const spec::Mount& mount) {
  std::vector<std::string> data = mount.options.data;
  std::ranges::sort(data);
  return fmt::format("{} {} {} {} {};", mount.is_bind() ? "bind" : mount.type, mount.options.flags,
                     mount.options.recursive_set, mount.options.recursive_clear,
                     sys::join(data, ","));
}

}  // namespace

Restraints restraints_of(const json::Document& document, const spec::Config& config) {
  Restraints restraints;
  for (const spec::Namespace& entry : config.namespaces) {
    restraints[fmt::format("linux.namespaces: {}", entry.kind.name)] =
        namespace_key(entry).empty() ? "saved" : "joined";
  }
  for (const spec::Mount& mount : config.mounts) {
    restraints["mounts: " + sys::clean_path(mount.destination)] += canonical(mount);
  }
  for (const auto& [section, key] : kKeys) {
    const json::Node node = document.root()[section][key];
    // No capabilities at all is the tightest choice, and not the lack of one.
    const bool says_none = node && std::string_view(key) == "capabilities";
    const std::string value = canonical(node);
    restraints[fmt::format("{}.{}", section, key)] = says_none && value.empty() ? "{}" : value;
  }
  return restraints;
}

void require_restraints(const Restraints& saved, const Restraints& of_config, bool relabelled) {
  if (saved.empty()) {
    sys::log_warning(
        "the checkpoint has no runwax.json, so its user, mounts, namespaces and other restraints "
        "are kept without a comparison with the config's");
    return;
  }
  for (const auto& [key, wanted] : of_config) {
    const bool is_label = key == "process.apparmorProfile" || key == "process.selinuxLabel";
    if (const auto had = saved.find(key); !wanted.empty() && !(is_label && relabelled) &&
                                          (had == saved.end() || wanted != had->second)) {
      sys::fail("{}: the checkpoint was made with another value, which a restore would keep; {}",
                key, is_label ? "pass --lsm-profile to replace it" : "set it as it was then");
    }
  }
}

}  // namespace runwax::checkpoint
