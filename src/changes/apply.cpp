#include "runwax/changes/apply.hpp"

#include <linux/limits.h>
#include <sys/xattr.h>

#include <algorithm>
#include <set>

#include "edits.hpp"
#include "present.hpp"
#include "runwax/changes/protected.hpp"
#include "runwax/changes/transaction.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::changes {
namespace {

// A file keeps who may read and write it. Whoever may read it may run it.
mode_t with_executable_bits(mode_t permissions, Mode mode) {
  const mode_t plain = permissions & 0666;
  return mode == Mode::kExecutable ? plain | S_IXUSR | (plain & 0444) >> 2 : plain;
}

// The ACL, the security label and the user's own attributes, as far as the caller may set them. The
// others vouch for the old content, or give it privileges.
void copy_attributes(int from, int to) {
  constexpr const char* kAcl = "system.posix_acl_access";
  ::fremovexattr(to, kAcl);  // one that the new file has inherited
  if (::flistxattr(from, nullptr, 0) <= 0) {
    return;
  }
  std::string names(XATTR_LIST_MAX, '\0');
  names.resize(
      static_cast<size_t>(std::max<ssize_t>(::flistxattr(from, names.data(), names.size()), 0)));
  std::string value(XATTR_SIZE_MAX, '\0');
  for (const std::string_view listed : sys::split(names, '\0')) {
    const std::string name(listed);
    if (name != kAcl && name != "security.selinux" && !name.starts_with("user.")) {
      continue;
    }
    const ssize_t size = ::fgetxattr(from, name.c_str(), value.data(), value.size());
    // Without its ACL, a file's group would get all that the ACL's mask allows.
    if ((size < 0 ||
         ::fsetxattr(to, name.c_str(), value.data(), static_cast<size_t>(size), 0) != 0) &&
        name == kAcl) {
      sys::fail_with(errno, "keep a file's ACL");
    }
  }
}

class Applier {
 public:
  Applier(int tree, const std::vector<Edit>& edits) : tree_(tree), edits_(edits) {
    for (const auto& [change, section, content] : edits) {
      if (change.new_mode == Mode::kAbsent) {
        deleted_.insert(change.path);
        continue;
      }
      for (std::string_view path = change.path; !path.empty(); path = views::parent_of(path)) {
        needed_.insert(path);
      }
    }
  }

  // New files in whose place the tree has something else.
  [[nodiscard]] std::set<std::string> blocked() const {
    std::set<std::string> paths;
    for (const auto& [change, section, content] : edits_) {
      if (change.old_mode == Mode::kAbsent && !has_room_for(change.path)) {
        paths.insert(change.path);
      }
    }
    return paths;
  }

  void plan(PatchReader& reader, Transaction& transaction) {
    size_t passed = 0;
    for (const Edit& edit : edits_) {
      const FileChange& change = edit.change;
      FileChange section = reader.next().value();
      for (; passed++ < edit.section; section = reader.next().value()) {
        reader.count_lines(section);
      }
      const Present old =
          change.old_mode == Mode::kAbsent ? Present() : look_up(tree_, change.path);
      if (!old.is(change.old_mode, change.old_id)) {
        sys::fail("{} changed meanwhile; nothing was applied", sys::printable(change.path));
      }
      if (old.handle) {
        transaction.remove(change.path, old.status);
      }
      if (change.new_mode != Mode::kAbsent) {
        plan_parents(change.path, transaction);
        plan_entry(
            change, old, transaction, edit.content ? edit.content->read : [&](const Sink& output) {
              reader.write_result(section, old.version.content, output);
            });
      }
      reader.count_lines(section);
    }
    plan_directory_removals(transaction);
  }

 private:
  [[nodiscard]] bool has_room_for(const std::string& path) const {
    for (auto above = views::parent_of(path); !above.empty(); above = views::parent_of(above)) {
      const Present present = look_up(tree_, std::string(above));
      if (present.is_directory()) {
        break;
      }
      if (present.handle && !deleted_.contains(above)) {
        return false;
      }
    }
    return will_be_gone(path, nullptr, /*bare_too=*/true);
  }

  // Whether nothing is left at the path once the deleted files are. `directories` gets those that
  // go with them, deepest first. Unless `bare_too`, one that is empty already counts as something.
  bool will_be_gone(const std::string& path, std::vector<std::string>* directories,
                    bool bare_too) const {
    const sys::Fd directory = views::try_open_beneath(tree_, path, O_RDONLY | O_DIRECTORY);
    if (!directory) {
      return deleted_.contains(path) || !look_up(tree_, path).handle;
    }
    const std::vector<std::string> names = sys::list_directory(directory.get());
    const bool gone = (bare_too || !names.empty()) &&
                      std::all_of(names.begin(), names.end(), [&](const std::string& name) {
                        return will_be_gone(views::child_path(path, name), directories, bare_too);
                      });
    if (gone && directories != nullptr) {
      directories->push_back(path);
    }
    return gone;
  }

  // The directory that the path lands in or, if that is new too, the nearest one above.
  [[nodiscard]] struct stat directory_above(std::string_view path) const {
    for (path = views::parent_of(path); !path.empty(); path = views::parent_of(path)) {
      if (const Present present = look_up(tree_, std::string(path)); present.is_directory()) {
        return present.status;
      }
    }
    return sys::stat_fd(tree_);
  }

  void plan_parents(const std::string& path, Transaction& transaction) {
    for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
      const std::string above = path.substr(0, end);
      if (planned_.insert(above).second && !look_up(tree_, above).is_directory()) {
        transaction.add_directory(above, directory_above(above));
      }
    }
  }

  void plan_entry(const FileChange& change, const Present& old, Transaction& transaction,
                  const std::function<void(const Sink&)>& write) const {
    // `old` is empty for a file that becomes a symlink, which keeps its owner too.
    const Present replaced = look_up(tree_, change.path);
    const struct stat model = replaced.handle ? replaced.status : directory_above(change.path);
    const auto require_id = [&](const Content& made) {
      if (!has_id(made, change.new_id)) {
        sys::fail("the patch does not give the {} that it names", sys::printable(change.path));
      }
    };
    if (change.new_mode == Mode::kSymlink) {
      std::string target;
      write([&](std::string_view text) { target += text; });
      require_id(Content::of_text(target));
      transaction.add_symlink(change.path, model, target);
      return;
    }
    const mode_t mode = with_executable_bits(0666, change.new_mode);
    transaction.add_file(change.path, model, mode, [&](int file) {
      BufferedFile output(file);
      write(output.sink());
      output.flush();
      require_id(Content::of_range(file, 0, static_cast<uint64_t>(sys::stat_fd(file).st_size)));
      if (old.handle) {
        copy_attributes(old.handle.get(), file);
        const mode_t kept = old.status.st_mode & ACCESSPERMS;
        const bool same_mode = change.old_mode == change.new_mode;
        sys::check(::fchmod(file, same_mode ? kept : with_executable_bits(kept, change.new_mode)),
                   "set a file's mode");
      }
    });
  }

  // Those in the way of a new file and, as git has it, those that the deletions leave empty.
  void plan_directory_removals(Transaction& transaction) const {
    std::vector<std::string> directories;
    std::set<std::string_view> emptied;
    for (const auto& [change, section, content] : edits_) {
      if (change.old_mode == Mode::kAbsent) {
        will_be_gone(change.path, &directories, /*bare_too=*/true);
      }
      for (auto above = views::parent_of(change.path); !above.empty() && !needed_.contains(above);
           above = views::parent_of(above)) {
        emptied.insert(above);
      }
    }
    for (const std::string_view path : emptied) {
      if (will_be_gone(std::string(path), nullptr, /*bare_too=*/false)) {
        directories.emplace_back(path);
      }
    }
    for (const std::string& path :
         std::set<std::string, std::greater<>>(directories.begin(), directories.end())) {
      transaction.remove(path, look_up(tree_, path).status);
    }
  }

  int tree_;
  const std::vector<Edit>& edits_;
  std::set<std::string_view> deleted_;
  std::set<std::string_view> needed_;  // what the patch leaves, and the directories above that
  std::set<std::string> planned_;
};

}  // namespace

Applied apply_patch(const site::PrivateDirectory& data, int patch, int tree,
                    const ApplyOptions& options) {
  Transaction transaction(data, tree);
  Applied result;
  const Edits edits = fit_patch(patch, tree, options, result.changes);
  if (!options.allow_protected && !edits.list.empty()) {
    result.protected_paths = protected_in_tree(result.changes, options.protect, tree);
  }
  Applier applier(tree, edits.list);
  std::set<std::string> conflicts = applier.blocked();
  conflicts.insert(edits.conflicts.begin(), edits.conflicts.end());
  const auto from_top = [&](const std::string& path) {
    return views::child_path(options.protect.prefix, path);
  };
  std::ranges::transform(conflicts, std::back_inserter(result.conflicts), from_top);
  std::ranges::transform(edits.merged, std::back_inserter(result.merged), from_top);
  result.already = edits.list.empty() && conflicts.empty() && !result.changes.empty();
  if (!result.refused() && !edits.list.empty() && !options.dry_run) {
    sys::check(::lseek(patch, 0, SEEK_SET), "rewind the patch");
    PatchReader reader(patch);
    applier.plan(reader, transaction);
    transaction.commit();
  }
  return result;
}

}  // namespace runwax::changes
