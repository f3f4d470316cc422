#include "runwax/views/transfer.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/slow_step.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"
#include "runwax/views/work.hpp"

namespace runwax::views {
namespace {

constexpr size_t kBatchEntries = 256;
constexpr uint64_t kBatchBytes = uint64_t{4} << 20;

using Batch = std::span<Entry>;

std::array<timespec, 2> times_of(const Entry& entry) {
  return {entry.modified, entry.modified};
}

// In a plain copy, a file's other names become links. They are made last, when it surely exists.
class HardLinks {
 public:
  // False for a file's first name, which the caller is to copy.
  bool defer(const struct stat& status, const std::string& path) {
    const std::scoped_lock lock(mutex_);
    const auto [first, is_first] = first_names_.try_emplace({status.st_dev, status.st_ino}, path);
    if (!is_first) {
      links_.emplace_back(&first->second, path);
    }
    return !is_first;
  }

  void make(int destination) const {
    for (const auto& [first, path] : links_) {
      sys::check(::linkat(destination, first->c_str(), destination, path.c_str(), 0),
                 "make a hard link");
    }
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<dev_t, ino_t>, std::string> first_names_;
  std::vector<std::pair<const std::string*, std::string>> links_;
};

// What the threads of one transfer share.
struct Job {
  Job(const Transfer& ends, const CopyOptions& chosen, uint64_t files, uint64_t size)
      : transfer(ends),
        options(chosen),
        step(ends.destination < 0 ? "hashing" : "copying", chosen.label,
             [this, files, size] { return describe_progress(files, size); }) {}

  [[nodiscard]] std::string describe_progress(uint64_t files, uint64_t size) const {
    const uint64_t done = bytes_done;
    const std::string amount =
        fmt::format("{} of {}", describe_size(done), describe_size(std::max(size, done)));
    return files == 1 ? amount
                      : fmt::format("{} of {} files, {}", sys::with_commas(files_done),
                                    sys::with_commas(files), amount);
  }

  // Files may have grown since they were listed.
  void charge(uint64_t size) {
    const uint64_t total = bytes += size;
    if (size > options.max_size || total > options.max_size) {
      refuse_size(options.label, std::max(size, total), options.max_size, /*counted_all=*/false);
    }
  }

  const Transfer& transfer;
  const CopyOptions& options;
  const sys::Fd descriptors = sys::open_directory(AT_FDCWD, "/proc/self/fd");
  std::atomic<uint64_t> files_done = 0;
  std::atomic<uint64_t> bytes_done = 0;
  sys::SlowStep step;
  HardLinks hard_links;
  std::atomic<uint64_t> bytes = 0;
};

// Neighbouring entries share their directory, so it is kept open.
class LastDirectory {
 public:
  // -1 on failure, with errno set.
  int enter(int root, std::string_view path) {
    if (!directory_ || root != root_ || path != path_) {
      root_ = root;
      path_ = path;
      directory_ = try_open_beneath(root, path, O_PATH | O_DIRECTORY);
    }
    return directory_.get();
  }

 private:
  int root_ = -1;
  std::string path_;
  sys::Fd directory_;
};

// One thread's part of a job.
class Copier {
 public:
  explicit Copier(Job& job) : job_(job) {
    if (job.options.hash) {
      hasher_.emplace();
    }
  }

  // False if the entry has vanished.
  bool copy(Entry& entry) {
    if (entry.is_directory()) {
      end(entry);
      return true;
    }
    const std::string name(name_of(entry.path));
    const int directory = enter_destination(parent_of(entry.path));
    if (const auto stored = job_.options.stored ? job_.options.stored(entry) : std::nullopt) {
      copy_stored(*stored, directory, name, entry);
      return true;
    }
    const int parent = source_.enter(job_.transfer.source, parent_of(entry.path));
    const sys::Fd handle =
        parent < 0 ? sys::Fd() : sys::try_open(parent, name, O_PATH | O_NOFOLLOW);
    if (!handle) {
      if (errno != ENOENT) {
        refuse_unreadable(errno, job_.options.label, entry.path);
      }
      return false;
    }
    copy_opened(handle.get(), directory, name, entry);
    return true;
  }

  // The handle pins one inode, so what is found to be a file here is what gets opened.
  void copy_opened(int handle, int directory, const std::string& name, Entry& entry) {
    const struct stat status = sys::stat_fd(handle);
    if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)) {
      refuse_unreadable(EINVAL, job_.options.label, entry.path);
    }
    entry.kind = kind_of(status.st_mode);
    entry.permissions = static_cast<uint16_t>(status.st_mode & ALLPERMS);
    entry.modified = status.st_mtim;
    entry.size = static_cast<uint64_t>(status.st_size);
    if (!hasher_ && status.st_nlink > 1 && job_.hard_links.defer(status, entry.path)) {
      return;
    }
    if (entry.is_file()) {
      copy_file(handle, directory, name, entry);
    } else {
      write_symlink(sys::read_link(handle, ""), directory, name, entry);
    }
  }

 private:
  int enter_destination(std::string_view directory) {
    const int root = job_.transfer.destination;
    return root < 0
               ? -1
               : sys::check(destination_.enter(root, directory), "open the copy of a directory");
  }

  void copy_file(int handle, int directory, const std::string& name, Entry& entry) {
    // Without O_NONBLOCK, the holder of a lease could make us wait.
    const sys::Fd input =
        sys::try_open(job_.descriptors.get(), std::to_string(handle), O_RDONLY | O_NONBLOCK);
    if (!input) {
      refuse_unreadable(errno, job_.options.label, entry.path);
    }
    write_file({input.get(), 0}, directory, name, entry);
  }

  void copy_stored(Stored stored, int directory, const std::string& name, Entry& entry) {
    const digest::Digest listed = entry.digest;
    if (entry.is_file()) {
      write_file(stored, directory, name, entry);
    } else {
      const std::string target =
          read_text(stored.file, stored.offset, std::min<uint64_t>(entry.size, kMaxPathBytes));
      write_symlink(target, directory, name, entry);
    }
    if (entry.digest != listed) {
      sys::fail("the stored content of {} is damaged", sys::printable(entry.path));
    }
  }

  void write_file(Stored input, int directory, const std::string& name, Entry& entry) {
    job_.charge(entry.size);
    sys::Fd output;
    if (directory >= 0) {
      output = sys::try_open(directory, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
      sys::check(output.get(), "make a file");
    }
    entry.size = read_range(input.file, input.offset, entry.size, [&](std::string_view bytes) {
      take(bytes);
      if (output) {
        sys::write_all(output.get(), bytes);
      }
    });
    end(entry);
    if (output) {
      finish_copy(output.get(), entry, job_.options);
      entry.inode = sys::stat_fd(output.get()).st_ino;
    }
  }

  void write_symlink(const std::string& target, int directory, const std::string& name,
                     Entry& entry) {
    entry.size = target.size();
    job_.charge(entry.size);
    take(target);
    end(entry);
    if (directory < 0) {
      return;
    }
    sys::check(::symlinkat(target.c_str(), directory, name.c_str()), "make a symlink");
    if (const auto& owner = job_.options.owner) {
      sys::check(::fchownat(directory, name.c_str(), owner->uid, owner->gid, AT_SYMLINK_NOFOLLOW),
                 "give a symlink to user {}:{}", owner->uid, owner->gid);
    }
    sys::check(::utimensat(directory, name.c_str(), times_of(entry).data(), AT_SYMLINK_NOFOLLOW),
               "set the time of a symlink");
  }

  void take(std::string_view bytes) {
    if (hasher_) {
      hasher_->update(bytes);
    }
    job_.bytes_done += bytes.size();
    job_.step.pulse();
  }

  void end(Entry& entry) {
    if (hasher_) {
      entry.digest = hasher_->finish();
    }
  }

  Job& job_;
  std::optional<digest::Hasher> hasher_;
  LastDirectory source_;
  LastDirectory destination_;
};

// Neighbours stay together, so that two threads seldom write in one directory.
std::vector<Batch> make_batches(Entries& entries) {
  std::vector<Batch> batches;
  size_t first = 0;
  uint64_t bytes = 0;
  for (size_t end = 1; end <= entries.size(); ++end) {
    bytes += entries[end - 1].size;
    if (end == entries.size() || end - first == kBatchEntries || bytes >= kBatchBytes) {
      batches.push_back(Batch(entries).subspan(first, end - first));
      first = end;
      bytes = 0;
    }
  }
  return batches;
}

void make_directories(int destination, const Entries& entries) {
  for (const Entry& entry : entries) {
    if (entry.is_directory()) {
      sys::check(::mkdirat(destination, entry.path.c_str(), 0700), "make a directory");
      sys::SlowStep::pulse_innermost();
    }
  }
}

// Deepest first, because a directory's own permissions may shut us out.
void finish_directories(int destination, const Entries& entries, const CopyOptions& options) {
  std::for_each(entries.rbegin(), entries.rend(), [&](const Entry& entry) {
    if (entry.is_directory()) {
      const sys::Fd directory = try_open_beneath(destination, entry.path, O_RDONLY | O_DIRECTORY);
      finish_copy(sys::check(directory.get(), "open the copy of a directory"), entry, options);
    }
  });
}

}  // namespace

void finish_copy(int fd, const Entry& entry, const CopyOptions& options) {
  sys::check(::fchmod(fd, entry.permissions & (ACCESSPERMS | S_ISVTX)), "set a copy's mode");
  sys::check(::futimens(fd, times_of(entry).data()), "set a copy's time");
  if (const auto& owner = options.owner) {
    sys::check(::fchown(fd, owner->uid, owner->gid), "give a copy to user {}:{}", owner->uid,
               owner->gid);
  }
}

void transfer_tree(const Transfer& transfer, Entries& entries, const CopyOptions& options) {
  uint64_t listed_files = 0;
  uint64_t listed_bytes = 0;
  for (const Entry& entry : entries) {
    listed_files += entry.is_directory() ? 0 : 1;
    listed_bytes += entry.size;
  }
  if (listed_bytes > options.max_size) {
    refuse_size(options.label, listed_bytes, options.max_size, /*counted_all=*/true);
  }
  Job job(transfer, options, listed_files, listed_bytes);
  if (transfer.destination >= 0) {
    make_directories(transfer.destination, entries);
  }
  const std::vector<Batch> batches = make_batches(entries);
  for_each_index(batches.size(), batches.size() > 1, [&](size_t turn) {
    // Threads that take turns work far apart, and so seldom wait for one directory's lock.
    const size_t index = turn % 2 == 0 ? turn / 2 : batches.size() - 1 - turn / 2;
    Copier copier(job);
    for (Entry& entry : batches[index]) {
      if (!copier.copy(entry)) {
        entry.path.clear();
      }
      job.files_done += entry.is_directory() ? 0 : 1;
      job.step.pulse();
    }
  });
  std::erase_if(entries, [](const Entry& entry) { return entry.path.empty(); });
  if (transfer.destination >= 0) {
    job.hard_links.make(transfer.destination);
    finish_directories(transfer.destination, entries, options);
  }
}

void transfer_file(const Transfer& transfer, Entry& entry, const CopyOptions& options) {
  Job job(transfer, options, 1, entry.size);
  Copier copier(job);
  copier.copy_opened(transfer.source, transfer.destination, entry.path, entry);
}

}  // namespace runwax::views
