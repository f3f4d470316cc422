#include "runwax/plan/sources.hpp"

#include <algorithm>

#include "runwax/policy/roots.hpp"
#include "runwax/policy/signer.hpp"
#include "runwax/refusal/codes.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"

namespace runwax::plan {
namespace {

std::string source_of(const Grant& grant) {
  return fmt::format("the source of grant {}", sys::quoted(grant.alias));
}

[[noreturn]] void refuse_source(const Grant& grant, const std::string& path, std::string_view fault,
                                std::string_view remedy) {
  throw Refusal(code::kGrantSource, fmt::format("{}, {}, {}", source_of(grant), path, fault),
                remedy, fmt::format("{} {}", source_of(grant), fault));
}

sys::Fd open_place(const Grant& grant, const std::string& path, int flags,
                   std::string_view remedy) {
  sys::Fd place = sys::try_open(AT_FDCWD, path, O_PATH | flags);
  if (!place) {
    refuse_source(grant, path, "cannot be opened: " + sys::describe_errno(errno), remedy);
  }
  return place;
}

// Where another hard link lies, only a walk of the whole source could tell.
void require_no_linked_secret(const Grant& grant, const Fence& fence) {
  const struct stat source = sys::stat_fd(grant.source.get());
  for (const policy::SecretFile& secret : fence.secret_files()) {
    const auto& file = secret.status;
    if (file && file->st_nlink > 1 && file->st_dev == source.st_dev &&
        (grant.is_directory || sys::same_file(*file, source))) {
      const std::string cause = fmt::format("{} may hold another hard link to the file of {}",
                                            source_of(grant), secret.role);
      throw Refusal(code::kSecretExposed, fmt::format("{}, {}", cause, secret.path),
                    "remove the file's other links", cause);
    }
  }
}

void adopt_source(Grant& grant, sys::Fd source, const Fence& fence) {
  const mode_t mode = sys::stat_fd(source.get()).st_mode;
  grant.source_path = sys::path_of(source.get());
  grant.is_directory = S_ISDIR(mode);
  if (!S_ISDIR(mode) && !S_ISREG(mode)) {
    refuse_source(grant, grant.source_path, "is a socket, a FIFO or a device",
                  "grant a directory or a regular file");
  }
  fence.require_apart(source.get(), source_of(grant));
  grant.source = std::move(source);
  // A copy of a tree may leave a secret's file out, so it is judged as it is made.
  if (policy::is_copy(grant.access) && grant.is_directory) {
    grant.secret_files = fence.secret_files_for_copy(grant.source.get(), source_of(grant));
  } else {
    fence.require_no_secret(grant.source.get(), source_of(grant));
    require_no_linked_secret(grant, fence);
  }
}

// A file has no "..". So its directory is opened by name, and must prove to hold that very file.
sys::Fd directory_holding(const Grant& grant) {
  sys::Fd parent =
      sys::try_open(AT_FDCWD, sys::parent_path(grant.source_path), O_PATH | O_DIRECTORY);
  const auto entry =
      parent ? sys::try_stat(parent.get(), std::string(sys::base_name(grant.source_path)))
             : std::nullopt;
  if (!entry || !sys::same_file(*entry, sys::stat_fd(grant.source.get()))) {
    refuse_source(grant, grant.source_path, "moved while it was being checked", "try again");
  }
  return parent;
}

bool lies_beneath_origin(const Grant& grant) {
  const struct stat origin = sys::stat_fd(grant.origin_fd.get());
  sys::Fd step = grant.is_directory ? sys::duplicate(grant.source.get()) : directory_holding(grant);
  struct stat here = sys::stat_fd(step.get());
  while (!sys::same_file(origin, here)) {
    step = sys::try_open(step.get(), "..", O_PATH | O_DIRECTORY);
    if (!step) {
      refuse_source(grant, grant.source_path, "cannot be entered: " + sys::describe_errno(errno),
                    "let the caller search it and its parents");
    }
    const struct stat above = sys::stat_fd(step.get());
    if (sys::same_file(above, here)) {
      return false;
    }
    here = above;
  }
  return true;
}

// The kubelet keeps volumes/KIND/NAME for each volume of a pod, but for a hostPath.
bool has_volume(const std::string& volumes, std::string_view name) {
  const sys::Fd kinds = sys::try_open(AT_FDCWD, volumes, O_RDONLY | O_DIRECTORY);
  return kinds && std::ranges::any_of(sys::list_directory(kinds.get()), [&](const auto& kind) {
           return sys::try_stat(kinds.get(), sys::join_path(kind, name)).has_value();
         });
}

// `within` is then the kubelet's directory, which also holds the volumes of other pods. A subPath
// is mounted at volume-subpaths/NAME/CONTAINER/INDEX, that of a hostPath too.
bool is_volume_of_pod(const std::string& path, const std::string& pod_uid) {
  const std::string pod = fmt::format("{}/pods/{}", path.substr(0, path.find("/pods/")), pod_uid);
  const std::string subpaths = pod + "/volume-subpaths/";
  if (!path.starts_with(subpaths)) {
    return path.starts_with(pod + "/volumes/");
  }
  const std::string_view rest = std::string_view(path).substr(subpaths.size());
  return has_volume(pod + "/volumes", rest.substr(0, rest.find('/')));
}

// Whoever copies it compares the digest, since the grant is pinned.
void open_library_tree(Grant& grant, const site::PrivateDirectory& data) {
  const digest::Digest wanted = grant.pinned.value_or(digest::Digest{});
  const auto library = data.try_subdirectory(kLibraryDirectory);
  const auto item = library ? library->try_subdirectory(wanted.hex()) : std::nullopt;
  grant.source =
      item ? sys::try_open(item->fd(), kLibraryTree, O_PATH | O_DIRECTORY | O_NOFOLLOW) : sys::Fd();
  if (!grant.source) {
    throw Refusal(
        code::kGrantSource,
        fmt::format("the library has no {} for grant {}", wanted.text(), sys::quoted(grant.alias)),
        "store the tree with `runwax library add`");
  }
  grant.origin_fd = sys::duplicate(grant.source.get());
  grant.is_directory = true;
}

// A run that adds an authority there could pose as a server to later runs' brokers.
[[noreturn]] void refuse_ca_file(const std::string& ca_file, const std::string& alias) {
  const std::string fault = fmt::format("lies where path {} lets a run write", sys::quoted(alias));
  throw Refusal(code::kUnsafeFile, fmt::format("the policy's ca_file, {}, {}", ca_file, fault),
                "move it into runwax's config directory", "the policy's ca_file " + fault);
}

// A place counts even while it is empty, since a run could fill it.
std::vector<std::string> files_of_signer(const site::Site& site) {
  const auto signer = policy::SignerEntry::of(site.policy_document);
  if (!signer) {
    return {};
  }
  std::vector<std::string> files = signer->named_paths(site.config.path());
  files.push_back(signer->public_key);
  return files;
}

// A run that changes one of these would have its own code executed on the host, with the key.
void require_no_file_of_signer(const std::vector<std::string>& files, int writable,
                               const std::string& alias, const Fence& fence) {
  for (const std::string& file : files) {
    if (fence.could_show(writable, file)) {
      const std::string fault =
          fmt::format("lies where path {} lets a run write", sys::quoted(alias));
      throw Refusal(code::kUnsafeFile, fmt::format("a file of the signer, {}, {}", file, fault),
                    "move it into runwax's config directory", "a file of the signer " + fault);
    }
  }
}

}  // namespace

void require_trusty_ca_file(const policy::Policy& policy, const Fence& fence) {
  if (policy.ca_file.empty()) {
    return;
  }
  policy::read_roots(policy.ca_file);
  for (const auto& [alias, rule] : policy.paths) {
    const sys::Fd origin = sys::contains(rule.access, policy::Access::kDirect)
                               ? site::try_reach(rule.host_path, O_PATH)
                               : sys::Fd();
    if (origin && fence.could_show(origin.get(), policy.ca_file)) {
      refuse_ca_file(policy.ca_file, alias);
    }
  }
}

void require_ca_file_unretained(const Plan& plan, const Fence& fence) {
  for (const Grant& grant : plan.grants) {
    if (!plan.ca_file.empty() && grant.access == policy::Access::kRetain && grant.source &&
        fence.could_show(grant.source.get(), plan.ca_file)) {
      refuse_ca_file(plan.ca_file, grant.alias);
    }
  }
}

void require_signer_unwritable(const site::Site& site, const policy::Policy& policy,
                               const Fence& fence) {
  const std::vector<std::string> files = files_of_signer(site);
  for (const auto& [alias, rule] : policy.paths) {
    const sys::Fd origin = !files.empty() && sys::contains(rule.access, policy::Access::kDirect)
                               ? site::try_reach(rule.host_path, O_PATH)
                               : sys::Fd();
    if (origin) {
      require_no_file_of_signer(files, origin.get(), alias, fence);
    }
  }
}

void require_signer_unretained(const site::Site& site, const Plan& plan, const Fence& fence) {
  const std::vector<std::string> files = files_of_signer(site);
  for (const Grant& grant : plan.grants) {
    if (grant.access == policy::Access::kRetain && grant.source) {
      require_no_file_of_signer(files, grant.source.get(), grant.alias, fence);
    }
  }
}

sys::Fd open_rootfs(const std::string& path, const Fence& fence) {
  sys::Fd rootfs = sys::try_open(AT_FDCWD, path, O_PATH | O_DIRECTORY);
  if (!rootfs) {
    const std::string fault = sys::describe_errno(errno);
    throw Refusal(code::kConfigInvalid, fmt::format("open the rootfs {}: {}", path, fault),
                  "make root.path name a directory", "the rootfs cannot be opened: " + fault);
  }
  fence.require_apart(rootfs.get(), "the rootfs");
  fence.require_no_secret(rootfs.get(), "the rootfs");
  return rootfs;
}

void open_origin(Grant& grant, const site::PrivateDirectory& data, const Fence& fence) {
  if (grant.origin == policy::Origin::kLibrary) {
    open_library_tree(grant, data);
    return;
  }
  const bool fixed = grant.origin == policy::Origin::kSource;
  grant.origin_fd = open_place(grant, grant.origin_path, fixed ? 0 : O_DIRECTORY,
                               fmt::format("make it, or correct paths.{}.{} in the policy",
                                           grant.enrolment ? grant.enrolment->under : grant.alias,
                                           fixed ? "source" : "within"));
  if (fixed) {
    adopt_source(grant, sys::duplicate(grant.origin_fd.get()), fence);
  } else if (grant.enrolment) {
    open_within(grant, grant.enrolment->directory, std::nullopt, fence);
  }
}

void open_within(Grant& grant, const std::string& path, const std::optional<std::string>& pod_uid,
                 const Fence& fence) {
  adopt_source(grant, open_place(grant, path, 0, "mount something that exists"), fence);
  if (!lies_beneath_origin(grant)) {
    throw Refusal(
        code::kGrantOutside,
        fmt::format("{}, {}, is not within {}", source_of(grant), grant.source_path,
                    grant.origin_path),
        fmt::format("mount something beneath that, or widen paths.{}.within in the policy",
                    grant.alias),
        source_of(grant) + " is not within the directory that the policy names");
  }
  fence.require_outside_homes(grant, sys::absolute_path(path), source_of(grant));
  if (grant.enrolment && Identity::of(grant.source.get()) != grant.enrolment->identity) {
    const std::string fault = "is not the directory that was enrolled";
    throw Refusal(code::kEnrolment,
                  fmt::format("{}, {}, {}", source_of(grant), grant.source_path, fault),
                  "leave out that mount, or enrol this directory", source_of(grant) + " " + fault);
  }
  if (pod_uid && !is_volume_of_pod(grant.source_path, *pod_uid)) {
    throw Refusal(code::kGrantOutside, source_of(grant) + " is not a volume of this pod",
                  "mount an emptyDir or a claim there, not a hostPath");
  }
}

}  // namespace runwax::plan
