#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/plan/plan.hpp"
#include "runwax/policy/secret_files.hpp"
#include "runwax/site/directories.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/mount_table.hpp"

// Opens what a run takes from the host, once, and judges it by the descriptor.
namespace runwax::plan {

// A tree of the library is library/HEX/tree in the data directory.
inline constexpr const char* kLibraryDirectory = "library";
inline constexpr const char* kLibraryTree = "tree";

// Keeps the config, data and state directories, homes and the files of secrets out of every run,
// whatever mount shows them.
class Fence {
 public:
  explicit Fence(const site::Site& site);

  // `what` is such as "the rootfs", and may go into a receipt.
  void require_apart(int fd, std::string_view what) const;
  // For a source beneath `within`, which the engine named as `asked`. Refuses a home, what contains
  // one, and what lies in a hidden entry of one, unless the grant's origin lies there too.
  void require_outside_homes(const Grant& grant, const std::string& asked,
                             std::string_view what) const;
  // For what a run sees whole. A directory among the secrets' files counts with all in it.
  void require_no_secret(int fd, std::string_view what) const;
  // What a copy of that tree is checked against as it is listed, since it may leave them out.
  [[nodiscard]] std::vector<policy::SecretFile> secret_files_for_copy(int fd,
                                                                      std::string_view what) const;
  // Whether a view of `fd` could hold that path, something beneath it, or a symlink on the way.
  [[nodiscard]] bool could_show(int fd, const std::string& path) const;
  [[nodiscard]] const std::vector<policy::SecretFile>& secret_files() const {
    return secret_files_;
  }

 private:
  // A subtree of one filesystem or, with no device, of the caller's own tree.
  struct Region {
    std::optional<dev_t> device;
    std::string path;
  };

  using Regions = std::vector<Region>;

  struct Guarded {
    std::string_view role;
    std::string path;
    Regions regions;
  };

  // All that a bind mount of `beneath` in the directory would show.
  [[nodiscard]] Regions regions_of(int fd, sys::Depth depth, std::string_view beneath = {}) const;
  [[nodiscard]] Regions regions_of_path(const std::string& path, sys::Depth depth) const;
  // Whether any of `inner` is, or lies in, any of `outer`.
  static bool lies_in(const Regions& inner, const Regions& outer);
  // The names of the hidden entries of `home` that any of `shown` is or lies in.
  static std::vector<std::string> hidden_names(const Regions& home, const Regions& shown);

  std::vector<sys::MountEntry> mounts_;
  std::vector<Guarded> guarded_;
  std::vector<policy::SecretFile> secret_files_;
};

// Refuses a `ca_file` that is unusable, or that any run of the policy could write directly.
void require_trusty_ca_file(const policy::Policy& policy, const Fence& fence);
// Nor may it lie in an opened source to which `apply` would write the run's changes.
void require_ca_file_unretained(const Plan& plan, const Fence& fence);

// The same two for the signer's program, its public key, and the files that its command names.
void require_signer_unwritable(const site::Site& site, const policy::Policy& policy,
                               const Fence& fence);
void require_signer_unretained(const site::Site& site, const Plan& plan, const Fence& fence);

sys::Fd open_rootfs(const std::string& path, const Fence& fence);

// Sets `origin_fd` and, unless the source is the engine's mount, all that `open_within` sets.
void open_origin(Grant& grant, const site::PrivateDirectory& data, const Fence& fence);
// `path` is the source of the engine's mount at the grant's target.
void open_within(Grant& grant, const std::string& path, const std::optional<std::string>& pod_uid,
                 const Fence& fence);

}  // namespace runwax::plan
