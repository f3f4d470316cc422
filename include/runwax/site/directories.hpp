#pragma once

#include <optional>
#include <string>
#include <utility>

#include "runwax/json/document.hpp"
#include "runwax/sys/fd.hpp"
#include "runwax/sys/file.hpp"

// The config and data directories. A broken rule is a Refusal that says how to mend it. For
// `runwax-plan` and the receipt hook.
namespace runwax::site {

inline constexpr const char* kPolicyFile = "policy.json";
inline constexpr size_t kMaxPolicyBytes = size_t{1} << 20;

// Who may read a file. Only its owner may ever write it.
enum class Readers { kOwner, kAnyone };

// A directory that belongs to the caller, with mode 0700. Each `name` is one entry of it.
class PrivateDirectory {
 public:
  PrivateDirectory(sys::Fd directory, std::string path);
  static PrivateDirectory open(const std::string& path);
  // Makes it first if it is missing, parents included.
  static PrivateDirectory ensure(const std::string& path);

  // Open for reading, so it can be listed, locked and synced.
  [[nodiscard]] int fd() const { return directory_.get(); }
  [[nodiscard]] const std::string& path() const { return path_; }

  // A regular file of the caller's with one link. O_CREAT makes it with mode 0600.
  [[nodiscard]] sys::Fd open_file(const std::string& name, int flags,
                                  Readers readers = Readers::kOwner) const;
  // Empty if the file does not exist.
  [[nodiscard]] sys::Fd try_open_file(const std::string& name, int flags,
                                      Readers readers = Readers::kOwner) const;

  // For reading one to which runwax itself makes further links. Empty if it does not exist.
  [[nodiscard]] sys::Fd try_open_linked_file(const std::string& name) const;
  // Makes it first if it is missing.
  [[nodiscard]] PrivateDirectory subdirectory(const std::string& name) const;
  // The same, and it is locked until the result is closed.
  [[nodiscard]] PrivateDirectory locked_subdirectory(const std::string& name) const;
  // Nothing if it does not exist.
  [[nodiscard]] std::optional<PrivateDirectory> try_subdirectory(const std::string& name) const;

 private:
  sys::Fd directory_;
  std::string path_;
};

// Empty if the path leads nowhere for the caller. A failure of the host is an error.
sys::Fd try_reach(const std::string& path, int flags);

// For reading, held to the rules of a PrivateDirectory's files. Empty on failure, with errno set.
sys::Fd try_open_private_file(const std::string& path);

// Each checks the layout version; `ensure` makes what is missing.
PrivateDirectory open_data_directory(const std::string& path);
PrivateDirectory ensure_data_directory(const std::string& path);

// All that signing and reading receipts needs.
struct Directories {
  // From the paths that `create` saved. Does not read the policy.
  static Directories reopen(const std::string& config_dir, const std::string& data_dir);

  PrivateDirectory config;
  PrivateDirectory data;
};

// policy.json as JSON, with none of its keys judged yet.
json::Document read_policy_file(const PrivateDirectory& config);
// Its `data_dir`, or the default.
std::string data_dir_of(const json::Document& policy);
// Refuses unless the three are absolute, distinct and not nested. They need not exist.
void require_separate(const std::string& config_dir, const std::string& data_dir,
                      const std::string& state_root);

// One operator's installation. Of the policy only `data_dir` must be valid, so that receipts can
// be read, and a refusal of the rest signed. `parse_policy` judges the rest.
struct Site : Directories {
  static Site open(const std::string& config_dir, const std::string& state_root);

  json::Document policy_document;
  std::string state_root;
};

}  // namespace runwax::site
