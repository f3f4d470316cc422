#include "runwax/spec/mount.hpp"

#include <sys/mount.h>

#include <algorithm>

#include "id_map_option.hpp"
#include "names.hpp"
#include "runwax/sys/path.hpp"

// The option table is our own: libmount's has none of the OCI's recursive words, and loading the
// library would cost more than the rest of a start.
namespace runwax::spec {
namespace {

constexpr size_t kMaxIdMappings = 340;  // the kernel's
constexpr size_t kMaxMountOptions = 1024;

enum class Effect { kSet, kClear, kPropagate, kSetBelow, kClearBelow, kAtimeBelow };

struct MountWord {
  std::string_view name;
  Effect effect;
  uint64_t bits;
};

constexpr auto kMountWords = std::to_array<MountWord>({
    {"defaults", Effect::kSet, 0},
    {"bind", Effect::kSet, MS_BIND},
    {"rbind", Effect::kSet, MS_BIND | MS_REC},
    {"remount", Effect::kSet, MS_REMOUNT},
    {"ro", Effect::kSet, MS_RDONLY},
    {"rw", Effect::kClear, MS_RDONLY},
    {"nosuid", Effect::kSet, MS_NOSUID},
    {"suid", Effect::kClear, MS_NOSUID},
    {"nodev", Effect::kSet, MS_NODEV},
    {"dev", Effect::kClear, MS_NODEV},
    {"noexec", Effect::kSet, MS_NOEXEC},
    {"exec", Effect::kClear, MS_NOEXEC},
    {"nosymfollow", Effect::kSet, MS_NOSYMFOLLOW},
    {"symfollow", Effect::kClear, MS_NOSYMFOLLOW},
    {"noatime", Effect::kSet, MS_NOATIME},
    {"atime", Effect::kClear, MS_NOATIME},
    {"nodiratime", Effect::kSet, MS_NODIRATIME},
    {"diratime", Effect::kClear, MS_NODIRATIME},
    {"relatime", Effect::kSet, MS_RELATIME},
    {"norelatime", Effect::kClear, MS_RELATIME},
    {"strictatime", Effect::kSet, MS_STRICTATIME},
    {"nostrictatime", Effect::kClear, MS_STRICTATIME},
    {"lazytime", Effect::kSet, MS_LAZYTIME},
    {"nolazytime", Effect::kClear, MS_LAZYTIME},
    {"sync", Effect::kSet, MS_SYNCHRONOUS},
    {"async", Effect::kClear, MS_SYNCHRONOUS},
    {"dirsync", Effect::kSet, MS_DIRSYNC},
    {"mand", Effect::kSet, MS_MANDLOCK},
    {"nomand", Effect::kClear, MS_MANDLOCK},
    {"iversion", Effect::kSet, MS_I_VERSION},
    {"noiversion", Effect::kClear, MS_I_VERSION},
    {"silent", Effect::kSet, MS_SILENT},
    {"loud", Effect::kClear, MS_SILENT},
    {"private", Effect::kPropagate, MS_PRIVATE},
    {"rprivate", Effect::kPropagate, MS_PRIVATE | MS_REC},
    {"shared", Effect::kPropagate, MS_SHARED},
    {"rshared", Effect::kPropagate, MS_SHARED | MS_REC},
    {"slave", Effect::kPropagate, MS_SLAVE},
    {"rslave", Effect::kPropagate, MS_SLAVE | MS_REC},
    {"unbindable", Effect::kPropagate, MS_UNBINDABLE},
    {"runbindable", Effect::kPropagate, MS_UNBINDABLE | MS_REC},
    {"rro", Effect::kSetBelow, MOUNT_ATTR_RDONLY},
    {"rrw", Effect::kClearBelow, MOUNT_ATTR_RDONLY},
    {"rnosuid", Effect::kSetBelow, MOUNT_ATTR_NOSUID},
    {"rsuid", Effect::kClearBelow, MOUNT_ATTR_NOSUID},
    {"rnodev", Effect::kSetBelow, MOUNT_ATTR_NODEV},
    {"rdev", Effect::kClearBelow, MOUNT_ATTR_NODEV},
    {"rnoexec", Effect::kSetBelow, MOUNT_ATTR_NOEXEC},
    {"rexec", Effect::kClearBelow, MOUNT_ATTR_NOEXEC},
    {"rnosymfollow", Effect::kSetBelow, MOUNT_ATTR_NOSYMFOLLOW},
    {"rsymfollow", Effect::kClearBelow, MOUNT_ATTR_NOSYMFOLLOW},
    {"rnodiratime", Effect::kSetBelow, MOUNT_ATTR_NODIRATIME},
    {"rdiratime", Effect::kClearBelow, MOUNT_ATTR_NODIRATIME},
    // The atime modes exclude each other, and turning one off gives the kernel's default.
    {"rnoatime", Effect::kAtimeBelow, MOUNT_ATTR_NOATIME},
    {"rstrictatime", Effect::kAtimeBelow, MOUNT_ATTR_STRICTATIME},
    {"rrelatime", Effect::kAtimeBelow, MOUNT_ATTR_RELATIME},
    {"ratime", Effect::kAtimeBelow, MOUNT_ATTR_RELATIME},
    {"rnostrictatime", Effect::kAtimeBelow, MOUNT_ATTR_RELATIME},
    {"rnorelatime", Effect::kAtimeBelow, MOUNT_ATTR_RELATIME},
});

constexpr auto kLinkWords = std::to_array<std::pair<std::string_view, bool LinkOptions::*>>({
    {"copy-symlink", &LinkOptions::copy_source},
    {"src-nofollow", &LinkOptions::bind_source},
    {"dest-nofollow", &LinkOptions::cover_destination},
});

// False if it is another word.
bool apply_link_word(std::string_view word, LinkOptions& links) {
  // podman translates its own name for the first, and buildah does not.
  const std::string_view asked = word == "no-dereference" ? kLinkWords.front().first : word;
  for (const auto& [name, member] : kLinkWords) {
    if (name == asked) {
      links.*member = true;
      return true;
    }
  }
  return false;
}

void apply_mount_word(const MountWord& word, MountOptions& options) {
  switch (word.effect) {
    case Effect::kSet:
      options.flags |= word.bits;
      options.cleared &= ~word.bits;
      break;
    case Effect::kClear:
      options.flags &= ~word.bits;
      options.cleared |= word.bits;
      break;
    case Effect::kPropagate:
      options.propagation.push_back(word.bits);
      break;
    case Effect::kSetBelow:
      options.recursive_set |= word.bits;
      options.recursive_clear &= ~word.bits;
      break;
    case Effect::kClearBelow:
      options.recursive_set &= ~word.bits;
      options.recursive_clear |= word.bits;
      break;
    case Effect::kAtimeBelow:
      options.recursive_set = (options.recursive_set & ~uint64_t{MOUNT_ATTR__ATIME}) | word.bits;
      options.recursive_clear |= MOUNT_ATTR__ATIME;
      break;
  }
}

std::vector<IdMapping> parse_id_mapping_list(const json::Node& list) {
  std::vector<IdMapping> mappings;
  for (const json::Node& node : list.items(kMaxIdMappings)) {
    mappings.push_back({node["containerID"].optional_number<uint32_t>().value_or(0),
                        node["hostID"].optional_number<uint32_t>().value_or(0),
                        node["size"].number<uint32_t>()});
    if (mappings.back().size == 0) {
      node["size"].fail("must be at least 1");
    }
  }
  return mappings;
}

void check_id_mapped(const json::Node& node, Mount& mount, const IdMappings& of_container) {
  if (const auto& value = mount.options.id_map_value) {
    try {
      if (!mount.id_mappings.empty()) {
        sys::fail("the mount has uidMappings and gidMappings too; keep one");
      }
      mount.id_mappings = parse_id_map_option(*value, of_container);
      if (std::max(mount.id_mappings.uids.size(), mount.id_mappings.gids.size()) > kMaxIdMappings) {
        sys::fail("has more than the limit of {} ranges", kMaxIdMappings);
      }
    } catch (const sys::Error& error) {
      node["options"].fail(fmt::format("idmap: {}", error.what()));
    }
  }
  if (mount.id_mappings.uids.empty() != mount.id_mappings.gids.empty()) {
    node.fail("uidMappings and gidMappings must be given together");
  }
  if (!mount.id_mappings.empty() && mount.options.id_map == IdMapDepth::kNone) {
    mount.options.id_map = IdMapDepth::kTop;
  }
  if (mount.options.id_map != IdMapDepth::kNone && !mount.is_bind()) {
    node.fail("only a bind mount can be id-mapped");
  }
  if (mount.options.id_map != IdMapDepth::kNone && (mount.options.flags & MS_REMOUNT) != 0) {
    node.fail("a remount cannot add an id map; give it to the bind mount itself");
  }
}

}  // namespace

std::vector<std::string> LinkOptions::words() const {
  std::vector<std::string> set;
  for (const auto& [name, member] : kLinkWords) {
    if (this->*member) {
      set.emplace_back(name);
    }
  }
  return set;
}

bool Mount::is_bind() const {
  return (options.flags & MS_BIND) != 0;
}

bool Mount::is_read_only() const {
  return (options.flags & MS_RDONLY) != 0 || (options.recursive_set & MOUNT_ATTR_RDONLY) != 0;
}

MountOptions parse_mount_options(const std::vector<std::string>& words) {
  MountOptions options;
  for (const std::string& word : words) {
    const auto* known = std::find_if(kMountWords.begin(), kMountWords.end(),
                                     [&](const MountWord& entry) { return entry.name == word; });
    if (known != kMountWords.end()) {
      apply_mount_word(*known, options);
    } else if (word == "idmap" || word == "ridmap") {
      options.id_map = word == "idmap" ? IdMapDepth::kTop : IdMapDepth::kRecursive;
    } else if (word.starts_with("idmap=")) {
      options.id_map_value = word.substr(word.find('=') + 1);
    } else if (word == "tmpcopyup") {
      options.copy_up = true;
    } else if (!word.empty() && !apply_link_word(word, options.links)) {
      options.data.push_back(word);
    }
  }
  return options;
}

std::vector<std::string> known_mount_options() {
  std::vector<std::string> names{"idmap", "ridmap", "tmpcopyup", "no-dereference"};
  for (const auto& [name, member] : kLinkWords) {
    names.emplace_back(name);
  }
  for (const MountWord& word : kMountWords) {
    names.emplace_back(word.name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::optional<std::string> unknown_bind_option(const Mount& mount) {
  // Engines act on these themselves, and some leave them in.
  constexpr auto kEngineWords = std::to_array<std::string_view>(
      {"z", "Z", "U", "O", "copy", "nocopy", "cached", "consistent", "delegated"});
  for (const std::string& word : mount.options.data) {
    if (mount.is_bind() && !sys::contains(kEngineWords, word) && !word.starts_with("volume-opt=")) {
      return word;
    }
  }
  return std::nullopt;
}

Mount parse_mount(const json::Node& mount, std::string_view bundle,
                  const IdMappings& of_container) {
  if (mount["destination"].string().empty()) {
    mount["destination"].fail("must not be empty");
  }
  static_cast<void>(mount["options"].items(kMaxMountOptions));
  Mount parsed{.destination = sys::resolve_path("/", bounded_path_of(mount["destination"])),
               .type = mount["type"].string_or(),
               .source = bounded_path_of(mount["source"]),
               .options = parse_mount_options(mount["options"].strings()),
               .id_mappings = parse_id_mappings(mount)};
  // "/name/" and "/name/." may be meant for a file.
  while (parsed.destination.size() > 1 &&
         (parsed.destination.ends_with('/') || parsed.destination.ends_with("/."))) {
    parsed.destination.pop_back();
  }
  if (parsed.type == "bind") {
    parsed.options.flags |= MS_BIND;
  }
  const bool is_remount = (parsed.options.flags & MS_REMOUNT) != 0;
  if (parsed.is_bind()) {
    if (parsed.source.empty() && !is_remount) {
      mount["source"].fail("a bind mount needs a source");
    }
    parsed.source = sys::resolve_path(bundle, parsed.source);
  } else if (parsed.type.empty() && !is_remount) {
    mount["type"].fail("a mount needs a type, or the option bind or rbind");
  }
  if (parsed.options.copy_up && (parsed.type != "tmpfs" || parsed.is_bind())) {
    mount["options"].fail("tmpcopyup applies only to a tmpfs");
  }
  check_id_mapped(mount, parsed, of_container);
  return parsed;
}

IdMappings parse_id_mappings(const json::Node& owner) {
  return {parse_id_mapping_list(owner["uidMappings"]), parse_id_mapping_list(owner["gidMappings"])};
}

std::optional<uint32_t> outer_id(std::span<const IdMapping> map, uint32_t inner) {
  for (const IdMapping& range : map) {
    if (inner >= range.container_id && inner - range.container_id < range.size) {
      return range.host_id + (inner - range.container_id);
    }
  }
  return std::nullopt;
}

}  // namespace runwax::spec
