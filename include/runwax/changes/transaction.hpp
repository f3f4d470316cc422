#pragma once

#include <sys/stat.h>

#include <functional>
#include <string>
#include <vector>

#include "runwax/site/directories.hpp"

// What makes `apply` all or nothing, even if it is killed. For that verb.
namespace runwax::changes {

// Changes to a tree that happen together or not at all. Each is one rename between the tree and a
// staging directory, so nothing is lost before the end, and a record in the data directory lets the
// next transaction on that tree undo one that was killed.
class Transaction {
 public:
  // Waits for any other, and undoes what a killed one left in this tree. Borrows both.
  Transaction(const site::PrivateDirectory& data, int tree);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  // Each only plans a step. `seen` is how the entry looked when it was checked.
  void remove(const std::string& path, const struct stat& seen);
  // `model` is the entry that the new one replaces, or else the directory that it lands in. It
  // gives the owner and the group, as far as the caller may set them.
  void add_directory(const std::string& path, const struct stat& model);
  void add_symlink(const std::string& path, const struct stat& model, const std::string& target);
  // `write` fills the file. The umask applies to `mode`.
  void add_file(const std::string& path, const struct stat& model, mode_t mode,
                const std::function<void(int)>& write);

  // All removals in their order, then all additions in theirs. A detached process does it, so
  // killing the caller does not stop it half way; if that process is killed, the caller undoes it.
  void commit();

 private:
  struct Step {
    bool adds = false;
    std::string path;
    std::string look;  // tells whether someone has touched the entry since
  };

  int staging();
  [[nodiscard]] std::string next_name() const { return std::to_string(steps_.size()); }
  void note_addition(const std::string& path);
  void save_steps() const;
  void move_all() const;
  void move(size_t index) const;
  void sync_tree(const std::vector<Step>& steps) const;
  void recover();
  [[nodiscard]] std::vector<Step> load_steps() const;
  void undo_all(int staging) const;
  void undo(const Step& step, const std::string& name, int staging) const;
  [[nodiscard]] sys::Fd find_staging() const;

  int tree_;
  site::PrivateDirectory records_;
  std::string key_;  // of this tree, in the names of its record and its staging directory
  sys::Fd lock_;
  sys::Fd staging_;
  std::vector<Step> steps_;
  std::vector<std::string> files_;  // in the staging directory
};

}  // namespace runwax::changes
