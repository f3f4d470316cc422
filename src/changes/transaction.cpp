#include "runwax/changes/transaction.hpp"

#include <sys/file.h>

#include <csignal>
#include <cstdio>
#include <set>

#include "runwax/sys/error.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/process.hpp"
#include "runwax/sys/temporary.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/views/tree.hpp"

namespace runwax::changes {
namespace {

// The record is this line, and then three fields a step, each ended by NUL.
constexpr std::string_view kRecordHeading = "runwax apply 1";
constexpr std::string_view kDirectoryLook = "directory";
constexpr size_t kMaxRecordBytes = size_t{512} << 20;

// Unlike its change time, this survives a rename.
std::string look_of(const struct stat& status) {
  if (S_ISDIR(status.st_mode)) {
    return std::string(kDirectoryLook);
  }
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

std::string look_at(int directory, const std::string& name) {
  const auto status = sys::try_stat(directory, name);
  return status ? look_of(*status) : "";
}

std::string staging_name(const std::string& key) {
  return ".runwax-apply-" + key;
}

// An entry of the tree, as the kernel's calls want it.
struct Place {
  Place(int tree, std::string_view path)
      : parent(views::try_open_beneath(tree, views::parent_of(path), O_PATH | O_DIRECTORY)),
        name(views::name_of(path)) {}

  sys::Fd parent;
  std::string name;
};

void rename_to_free_name(int from, const std::string& name, int to, const std::string& new_name,
                         std::string_view path) {
  const std::string shown = sys::printable(path);
  int result = ::renameat2(from, name.c_str(), to, new_name.c_str(), RENAME_NOREPLACE);
  if (result != 0 && errno == EINVAL && !sys::try_stat(to, new_name)) {
    result = ::renameat(from, name.c_str(), to, new_name.c_str());  // NFS has no flags
  }
  sys::check(result, "move {}", shown);
}

void sync_step(int fd) {
  sys::check(::fsync(fd), "sync the changes");
}

// Only root can give an entry away, and others only to a group of theirs. EINVAL is for an id that
// the caller's user namespace lacks, and network filesystems answer EACCES.
void take_owner_from(const struct stat& model, int entry) {
  if (const struct stat own = sys::stat_fd(entry);
      own.st_uid == model.st_uid && own.st_gid == model.st_gid) {
    return;
  }
  for (const uid_t owner : {model.st_uid, static_cast<uid_t>(-1)}) {
    if (::fchownat(entry, "", owner, model.st_gid, AT_EMPTY_PATH) == 0) {
      return;
    }
    if (!sys::contains(std::array{EPERM, EACCES, EINVAL, ENOTSUP, ENOSYS}, errno)) {
      sys::fail_with(errno, "give a file to user {}:{}", model.st_uid, model.st_gid);
    }
  }
}

void detach() {
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  ::setsid();
}

}  // namespace

Transaction::Transaction(const site::PrivateDirectory& data, int tree)
    : tree_(tree), records_(data.subdirectory("applying")) {
  // Without the device's number, which may not survive the reboot that cut a transaction short.
  const std::string path = sys::path_of(tree);
  key_ =
      digest::of_bytes(fmt::format("{} {}", sys::stat_fd(tree).st_ino, path)).hex().substr(0, 16);
  lock_ = records_.open_file("lock", O_RDWR | O_CREAT);
  sys::lock_file(lock_.get(), LOCK_EX, records_.path());
  if (sys::try_stat(records_.fd(), key_)) {
    sys::log_warning("an earlier apply to this directory was killed; undoing it first");
  }
  sys::remove_unfinished_replacement(records_.fd());
  recover();
}

Transaction::~Transaction() {
  try {
    recover();
  } catch (const std::exception& error) {
    sys::log_error(error.what());
  }
}

// Made in the tree, to inherit its group, ACL and label, and moved out of sight where that works.
int Transaction::staging() {
  if (!staging_) {
    const std::string name = staging_name(key_);
    sys::check(::mkdirat(tree_, name.c_str(), 0700), "write in the directory");
    staging_ = sys::open_file(tree_, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (::renameat(tree_, name.c_str(), records_.fd(), name.c_str()) != 0) {
      sys::create_file(staging_.get(), ".gitignore", "*\n", 0600);
    }
  }
  return staging_.get();
}

sys::Fd Transaction::find_staging() const {
  sys::Fd found =
      views::try_open_beneath(records_.fd(), staging_name(key_), O_RDONLY | O_DIRECTORY);
  return found ? std::move(found)
               : views::try_open_beneath(tree_, staging_name(key_), O_RDONLY | O_DIRECTORY);
}

void Transaction::remove(const std::string& path, const struct stat& seen) {
  steps_.push_back({.adds = false, .path = path, .look = look_of(seen)});
}

void Transaction::note_addition(const std::string& path) {
  steps_.push_back({.adds = true, .path = path, .look = look_at(staging(), next_name())});
}

void Transaction::add_directory(const std::string& path, const struct stat& model) {
  sys::check(::mkdirat(staging(), next_name().c_str(), 0777), "make a directory");
  const sys::Fd made = sys::open_file(staging(), next_name(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  take_owner_from(model, made.get());
  // It has inherited this bit from the top of the tree, and not from where it lands.
  if (const mode_t mode = sys::stat_fd(made.get()).st_mode;
      ((mode ^ model.st_mode) & S_ISGID) != 0) {
    sys::check(::fchmod(made.get(), (mode & ALLPERMS) ^ S_ISGID), "set a directory's mode");
  }
  note_addition(path);
}

void Transaction::add_symlink(const std::string& path, const struct stat& model,
                              const std::string& target) {
  sys::check(::symlinkat(target.c_str(), staging(), next_name().c_str()), "make a symlink");
  const sys::Fd made = sys::open_file(staging(), next_name(), O_PATH | O_NOFOLLOW);
  if (!S_ISLNK(sys::stat_fd(made.get()).st_mode)) {
    sys::fail("{} changed meanwhile; nothing was applied", sys::printable(path));
  }
  take_owner_from(model, made.get());
  note_addition(path);
}

void Transaction::add_file(const std::string& path, const struct stat& model, mode_t mode,
                           const std::function<void(int)>& write) {
  const sys::Fd file = sys::open_file(staging(), next_name(), O_RDWR | O_CREAT | O_EXCL, mode);
  write(file.get());
  take_owner_from(model, file.get());
  // Only started here: waiting for each file in turn would cost a journal commit for each.
  ::sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  files_.push_back(next_name());
  note_addition(path);
}

void Transaction::save_steps() const {
  std::string record = fmt::format("{}{}", kRecordHeading, '\0');
  for (const Step& step : steps_) {
    record += fmt::format("{1}{0}{2}{0}{3}{0}", '\0', step.adds ? '+' : '-', step.path, step.look);
  }
  sys::replace_under_lock(records_.fd(), key_, record, 0600, sys::Durability::kSynced);
}

std::vector<Transaction::Step> Transaction::load_steps() const {
  const std::string record = sys::read_file(records_.fd(), key_, kMaxRecordBytes);
  const std::vector<std::string_view> fields = sys::split(record, '\0');
  if (fields.size() % 3 != 1 || fields[0] != kRecordHeading) {
    sys::fail("{}/{} is damaged, or a newer runwax wrote it", records_.path(), key_);
  }
  std::vector<Step> steps;
  for (size_t at = 1; at < fields.size(); at += 3) {
    steps.push_back({fields[at] == "+", std::string(fields[at + 1]), std::string(fields[at + 2])});
  }
  return steps;
}

void Transaction::commit() {
  for (const std::string& name : files_) {
    sync_step(sys::open_file(staging(), name, O_RDONLY | O_NOFOLLOW).get());
  }
  sync_step(staging());
  sync_step(tree_);
  save_steps();
  sys::Pipe report = sys::make_pipe();
  const pid_t mover = sys::fork_child([&] {
    detach();
    try {
      move_all();
    } catch (const sys::Error& error) {
      const std::string_view message = error.what();
      [[maybe_unused]] const ssize_t sent =
          ::write(report.write.get(), message.data(), message.size());
    }
    recover();  // the caller may be gone
    return 0;
  });
  report.write.reset();
  const std::string failure = sys::read_all(report.read.get());
  const sys::ExitStatus status = sys::wait_for_child(mover);
  const bool unfinished = sys::try_stat(records_.fd(), key_).has_value();
  recover();
  if (!failure.empty() || unfinished) {
    sys::fail("{}; nothing was applied",
              failure.empty() ? "the process that moves the files " + status.describe() : failure);
  }
}

void Transaction::move_all() const {
  for (const bool adds : {false, true}) {
    for (size_t index = 0; index < steps_.size(); ++index) {
      if (steps_[index].adds == adds) {
        move(index);
      }
    }
  }
  sync_tree(steps_);
  // From here on, the change has happened.
  sys::check(::unlinkat(records_.fd(), key_.c_str(), 0), "remove the record of the changes");
  ::fsync(records_.fd());
}

void Transaction::move(size_t index) const {
  const Step& step = steps_[index];
  const std::string name = std::to_string(index);
  const Place place(tree_, step.path);
  if (!place.parent) {
    sys::fail("the directory of {} changed meanwhile", sys::printable(step.path));
  }
  if (step.adds) {
    rename_to_free_name(staging_.get(), name, place.parent.get(), place.name, step.path);
    return;
  }
  rename_to_free_name(place.parent.get(), place.name, staging_.get(), name, step.path);
  const bool is_directory = step.look == kDirectoryLook;
  if (look_at(staging_.get(), name) != step.look ||
      (is_directory &&
       !sys::list_directory(sys::open_directory(staging_.get(), name).get()).empty())) {
    sys::fail("{} changed meanwhile", sys::printable(step.path));
  }
}

void Transaction::sync_tree(const std::vector<Step>& steps) const {
  std::set<std::string_view> directories;
  for (const Step& step : steps) {
    directories.insert(views::parent_of(step.path));
  }
  for (const std::string_view path : directories) {
    if (const sys::Fd directory = views::try_open_beneath(tree_, path, O_RDONLY | O_DIRECTORY)) {
      sync_step(directory.get());
    }
  }
}

void Transaction::recover() {
  const sys::Fd staging = find_staging();
  if (sys::try_stat(records_.fd(), key_)) {
    if (staging) {
      undo_all(staging.get());
    }
    sys::check(::unlinkat(records_.fd(), key_.c_str(), 0), "remove the record of the changes");
    sync_step(records_.fd());
  }
  if (staging) {
    sys::remove_tree(records_.fd(), staging_name(key_));
    sys::remove_tree(tree_, staging_name(key_));
  }
}

// What lies in the staging directory tells which steps were taken, so this can be cut short too.
void Transaction::undo_all(int staging) const {
  const std::vector<Step> steps = load_steps();
  for (const bool adds : {true, false}) {
    for (size_t index = steps.size(); index-- > 0;) {
      const std::string name = std::to_string(index);
      if (steps[index].adds == adds && sys::try_stat(staging, name).has_value() != adds) {
        undo(steps[index], name, staging);
      }
    }
  }
  sync_tree(steps);
}

// Whatever someone has edited since is theirs, and stays.
void Transaction::undo(const Step& step, const std::string& name, int staging) const {
  const Place place(tree_, step.path);
  const std::string look = place.parent ? look_at(place.parent.get(), place.name) : "";
  if (step.adds && look == kDirectoryLook) {
    ::unlinkat(place.parent.get(), place.name.c_str(), AT_REMOVEDIR);
  } else if (step.adds && look == step.look) {
    rename_to_free_name(place.parent.get(), place.name, staging, name, step.path);
  } else if (!step.adds && look.empty() && place.parent) {
    rename_to_free_name(staging, name, place.parent.get(), place.name, step.path);
  } else if (!step.adds && step.look != kDirectoryLook) {
    const std::string kept = fmt::format("runwax-kept-{}-{}", ::getpid(), name);
    rename_to_free_name(staging, name, tree_, kept, step.path);
    sys::log_warning(
        fmt::format("{} has changed since; what it was before is now {}", step.path, kept));
  }
}

}  // namespace runwax::changes
