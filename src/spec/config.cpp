#include "runwax/spec/config.hpp"

#include <sched.h>

#include "linux.hpp"
#include "names.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"

namespace runwax::spec {
namespace {

constexpr size_t kMaxHooks = 1024;  // of one stage
// The state and a hook's input hold the annotations and more, and must stay readable as JSON.
constexpr size_t kMaxAnnotations = 100'000;
constexpr size_t kMaxAnnotationsBytes = json::kMaxDocumentBytes / 2;

std::string parse_version(const json::Node& node) {
  if (!node.string().starts_with("1.") && !node.string().starts_with("0.")) {
    node.fail(fmt::format("version \"{}\" is not supported; this runtime reads {} to {}",
                          node.string(), kOldestOciVersion, kOciVersion));
  }
  return node.string();
}

std::string parse_rootfs(const json::Node& path, const std::string& bundle) {
  if (path.string().empty()) {
    path.fail("must name the root filesystem");
  }
  return sys::clean_path(sys::resolve_path(bundle, bounded_path_of(path)));
}

std::string parse_uts_name(const json::Node& node, const Config& config) {
  std::string name = node.string_or();
  if (!name.empty() && !config.has_namespace(CLONE_NEWUTS)) {
    node.fail("needs a uts namespace in linux.namespaces");
  }
  return name;
}

void parse_mounts(const json::Node& list, Config& config) {
  for (const json::Node& node : list.items(kMaxMountPoints)) {
    Mount mount = parse_mount(node, config.bundle, config.id_mappings);
    mount.key = fmt::format("mounts[{}]", config.mounts.size());
    // runc lets a destination be written as the host sees it.
    if (config.rootfs != "/" && mount.destination.starts_with(config.rootfs + "/")) {
      mount.destination.erase(0, config.rootfs.size());
    }
    if (mount.options.id_map != IdMapDepth::kNone && mount.id_mappings.empty() &&
        !config.has_namespace(CLONE_NEWUSER)) {
      node.fail("an id-mapped mount needs mappings of its own, or a user namespace");
    }
    config.mounts.push_back(std::move(mount));
  }
}

StringPairs parse_annotations(const json::Node& map) {
  if (json::dump(map.value()).size() > kMaxAnnotationsBytes) {
    map.fail(fmt::format("is larger than the limit of {} bytes", kMaxAnnotationsBytes));
  }
  return parse_string_map(map);
}

Hook parse_hook(const json::Node& node, std::string key) {
  Hook hook{absolute_path_of(node["path"]),
            node["args"].strings(),
            node["env"] ? std::optional(node["env"].strings()) : std::nullopt,
            {},
            std::move(key)};
  if (const auto seconds = node["timeout"].optional_number<int32_t>()) {
    if (*seconds <= 0) {
      node["timeout"].fail("must be greater than zero");
    }
    hook.timeout = std::chrono::seconds(*seconds);
  }
  return hook;
}

}  // namespace

const Namespace* Config::find_namespace(int flag) const {
  for (const Namespace& candidate : namespaces) {
    if (candidate.kind.flag == flag) {
      return &candidate;
    }
  }
  return nullptr;
}

bool Config::makes_namespace(int flag) const {
  const Namespace* found = find_namespace(flag);
  return found != nullptr && found->path.empty();
}

json::Document read_config(const std::string& bundle) {
  const std::string path = sys::join_path(bundle, "config.json");
  const auto text = sys::try_read_file(AT_FDCWD, path, json::kMaxDocumentBytes);
  if (!text) {
    throw sys::Error(
        fmt::format("open {}: no such file or directory; name a bundle with --bundle", path),
        ENOENT);
  }
  return {"config.json", *text};
}

Config parse_config(const json::Document& document, const std::string& bundle) {
  const json::Node root = document.root();
  if (root.kind() != json::Kind::kObject) {
    root.fail("expected an object");
  }
  Config config{.oci_version = parse_version(root["ociVersion"]),
                .bundle = bundle,
                .rootfs = parse_rootfs(root["root"]["path"], bundle),
                .read_only_root = root["root"]["readonly"].boolean_or(false),
                .hooks = parse_hooks(root["hooks"]),
                .annotations = parse_annotations(root["annotations"])};
  if (root["process"]) {
    config.process = parse_process(root["process"]);
  }
  parse_linux(root["linux"], config);
  config.hostname = parse_uts_name(root["hostname"], config);
  config.domainname = parse_uts_name(root["domainname"], config);
  parse_mounts(root["mounts"], config);
  return config;
}

Hooks parse_hooks(const json::Node& hooks) {
  Hooks parsed;
  for (size_t stage = 0; stage < kHookStageNames.size(); ++stage) {
    std::vector<Hook>& list = parsed.stages.at(stage);
    for (const json::Node& node : hooks[kHookStageNames.at(stage)].items(kMaxHooks)) {
      list.push_back(
          parse_hook(node, fmt::format("hooks.{}[{}]", kHookStageNames.at(stage), list.size())));
    }
  }
  return parsed;
}

StringPairs parse_string_map(const json::Node& map) {
  StringPairs pairs;
  for (const auto& [key, node] : map.members(kMaxAnnotations)) {
    if (key.empty()) {
      map.fail("a key must not be empty");
    }
    pairs.emplace_back(key, node.string());
  }
  return pairs;
}

}  // namespace runwax::spec
