#include "runwax/git/borrowed.hpp"

#include <dirent.h>

#include <memory>
#include <mutex>

#include "runwax/policy/patterns.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/slow_step.hpp"
#include "runwax/sys/text.hpp"
#include "runwax/sys/wording.hpp"
#include "runwax/views/work.hpp"

namespace runwax::git {
namespace {

constexpr size_t kDirectoriesWorthThreads = 16;

// Unlike `views::list_tree` it reads only the directories, and keeps nothing of the other files.
class BorrowedWalk {
 public:
  BorrowedWalk(int source, const views::CopyOptions& options, const NoticeFile& notice)
      : source_(source), options_(options), notice_(notice), hidden_(options.hide) {}

  std::vector<std::string> run(const std::string& top) {
    for (next_ = {top}; !next_.empty();) {
      const std::vector<std::string> level = std::exchange(next_, {});
      views::for_each_index(level.size(), level.size() >= kDirectoriesWorthThreads,
                            [&](size_t index) { read(level[index]); });
    }
    for (std::string& path : found_) {
      path.erase(0, std::min(path.size(), top.size() + 1));
    }
    return std::move(found_);
  }

 private:
  void read(const std::string& path) {
    sys::Fd opened = views::try_open_beneath(source_, path, O_RDONLY | O_DIRECTORY);
    if (!opened) {
      note(found_, path);  // what cannot be searched for hidden files is hidden whole
      return;
    }
    const int directory = opened.get();
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(::fdopendir(opened.release()), ::closedir);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): each thread has a stream of its own
    while (const dirent* entry = ::readdir(stream.get())) {
      const std::string name(static_cast<const char*>(entry->d_name));
      if (name != "." && name != "..") {
        visit(directory, name, *entry, views::child_path(path, name));
      }
    }
  }

  void visit(int directory, const std::string& name, const dirent& entry, const std::string& path) {
    ++looked_at_;
    step_.pulse();
    const auto status = entry.d_type == DT_UNKNOWN ? sys::try_stat(directory, name) : std::nullopt;
    const bool is_directory = status ? S_ISDIR(status->st_mode) : entry.d_type == DT_DIR;
    if (name == ".git" || hidden_.match(path, is_directory)) {
      note(found_, path);
    } else if (is_directory) {
      note(next_, path);
    } else {
      for (const policy::SecretFile& secret : options_.secret_files) {
        if (secret.status && secret.status->st_ino == entry.d_ino &&
            sys::same_file(sys::try_stat(directory, name).value_or(*secret.status),
                           *secret.status)) {
          throw secret.exposed_by(options_.label, sys::printable(path),
                                  "hide that file, or move it into runwax's config directory");
        }
      }
      notice_(path, status ? S_ISLNK(status->st_mode) : entry.d_type == DT_LNK);
    }
  }

  void note(std::vector<std::string>& list, const std::string& path) {
    const std::scoped_lock lock(mutex_);
    list.push_back(path);
  }

  int source_;
  const views::CopyOptions& options_;
  const NoticeFile& notice_;
  policy::Patterns hidden_;
  std::atomic<uint64_t> looked_at_ = 0;
  sys::SlowStep step_{"listing what is borrowed in", options_.label,
                      [this] { return sys::with_commas(looked_at_) + " files so far"; }};
  std::mutex mutex_;
  std::vector<std::string> next_;
  std::vector<std::string> found_;
};

}  // namespace

std::vector<std::string> find_hidden_in_borrowed(int source, const std::string& path,
                                                 const views::CopyOptions& options,
                                                 const NoticeFile& notice) {
  return BorrowedWalk(source, options, notice).run(path);
}

}  // namespace runwax::git
