#pragma once

#include <list>
#include <string>
#include <vector>

#include "runwax/layout/disk.hpp"
#include "runwax/layout/mended.hpp"
#include "runwax/plan/accepted_plan.hpp"
#include "runwax/runtime/options.hpp"
#include "runwax/views/copy.hpp"

// Every mount of a run, which `create` makes before the container exists.
namespace runwax::layout {

// One mount that a run gets beside the kernel's filesystems. Each is nosuid and nodev.
struct Placement {
  enum class Kind {
    kImage,
    kPrivate,   // a directory of the run's own
    kOwnFile,   // of ours, such as /etc/hosts
    kCopy,      // a measured view
    kLive,      // a view of the host, with the mounts beneath it
    kBorrowed,  // a directory of the host's in a copy, beneath a private layer
  };

  std::string target;
  Kind kind = Kind::kPrivate;
  bool writable = false;
  bool executable = false;
  // Either a detached mount, or a path in a filesystem from which one is still to be made.
  sys::Fd mount;
  int filesystem = -1;
  std::string path;
  std::vector<std::string> covered;  // paths in a borrowed directory
  std::vector<MendedFile> mended;
  // /run or its like, which nobody asked for. If it has a `mount`, that is to get a private layer.
  bool is_usual = false;
  // Its `mount` has files that other runs share, so only a layer can give them this run's label.
  bool is_shared = false;
};

void set_owner_and_mode(int directory, views::Owner owner, mode_t mode);

// The files of a run, made outside the container as detached mounts.
class Layout {
 public:
  // Makes the root, the private directories and our own files.
  Layout(const plan::AcceptedPlan& plan, const site::PrivateDirectory& data,
         const std::string& run_id, views::Admit admit);

  [[nodiscard]] const plan::AcceptedPlan& plan() const { return plan_; }
  // The workload's user, by the caller's ids.
  [[nodiscard]] views::Owner user() const { return user_; }
  // Whether an id of the container stands for the host's root.
  [[nodiscard]] bool maps_host_root() const;
  [[nodiscard]] Disk& disk() { return disk_; }
  // For the options of each copy into the run's files.
  [[nodiscard]] const views::Admit& admit() const { return admit_; }
  [[nodiscard]] sys::Fd open_home() const;
  // The names of the user and the group, where only the engine gave them, by their files.
  [[nodiscard]] const spec::StringPairs& engines_names() const { return engines_names_; }
  // A tmpfs that `finish` makes read-only at its superblock.
  int add_sealed_filesystem();
  void add_own_file(const std::string& target, std::string_view content, mode_t mode = 0644);
  // Gives a file of the image other content, for this run alone. `path` has no symlink.
  void replace_image_file(const std::string& path, std::string content);
  // The run's /etc/hosts, open for more lines. Empty unless the engine may have some.
  sys::Fd take_hosts_file() { return std::move(hosts_file_); }
  void place(Placement placement);
  // A mount of that directory for a helper of ours, which is there after `finish`.
  const sys::Fd& add_helpers_mount(const DiskDirectory& directory);

  // From here on every placement has its mount, and they are in order: the root, then parents
  // first.
  void finish();
  [[nodiscard]] const std::vector<Placement>& placements() const { return placements_; }
  // What the user should know.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  // Attaches them, and makes read-only whatever else the container has.
  void add_steps(runtime::Additions& additions) const;

 private:
  void add_private_directory(const plan::PrivateMount& wanted);
  void add_private_directories();
  void add_own_files();
  void add_open_hosts_file(std::string_view content);
  void add_usual_places();
  void add_usual_place(const std::string& path, const sys::Fd& covered, mode_t mode);
  // Leaves it without a mount if that fails.
  void try_add_usual_layer(Placement& usual, int space);
  [[nodiscard]] bool can_make_mount_point(const std::string& path) const;
  void fix_ways_through_usual_places();
  void make_mount_points() const;
  void cut_mounts();
  void write_image_files() const;
  [[nodiscard]] views::Owner owner_of(uid_t uid, gid_t gid) const;

  const plan::AcceptedPlan& plan_;
  spec::IdMappings ids_;  // empty if the container's ids are the caller's
  views::Owner user_;
  views::Admit admit_;
  Disk disk_;
  std::vector<sys::Fd> sealed_;
  int own_files_ = -1;
  sys::Fd hosts_file_;
  std::vector<Placement> placements_;
  std::list<Placement> for_helpers_;
  spec::StringPairs image_files_;  // to write into a scratch root
  spec::StringPairs engines_names_;
  std::vector<std::string> notes_;
};

}  // namespace runwax::layout
