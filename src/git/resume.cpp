#include "runwax/git/resume.hpp"

#include <fcntl.h>

#include <algorithm>

#include "filters.hpp"
#include "open_umask.hpp"
#include "replay.hpp"
#include "runwax/cell/helper.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/mount.hpp"
#include "runwax/sys/path.hpp"
#include "runwax/views/linked_tree.hpp"

namespace runwax::git {
namespace {

constexpr std::chrono::hours kTimeToReplay{1};
constexpr const char* kShared = "shared";
constexpr const char* kInCell = "/work";

std::string number_of(const MadeRepository& made) {
  return std::string(sys::base_name(made.shared));
}

void replay_in_cell(const RestoreOrder& order, const MadeRepository& made, int git_directory,
                    int shared) {
  const std::string& program = order.repositories.program;
  const sys::Fd own_mount = sys::clone_mount(git_directory, sys::Depth::kTop);
  const sys::Fd shared_mount = sys::clone_mount(shared, sys::Depth::kTop);
  cell::Cell cell = narrow_cell(program, order.rules.private_directories);
  cell.mounts = {{own_mount.get(), kInCell, /*writable=*/true}, {shared_mount.get(), made.shared}};
  cell::run_for_texts(cell, {order.work.bundle, order.work.contents}, kTimeToReplay, [&] {
    ::mkdir((std::string(kInCell) + "/objects/pack").c_str(), 0755);
    replay_work(Git::isolated(program, kInCell), made, order.work);
    return Words();
  });
}

}  // namespace

void store_repositories(const ViewRepositories& repositories, int room, int stored) {
  if (repositories.made.empty()) {
    return;
  }
  // The tables of the filter hold files of the input, from which they are made again.
  views::link_tree(sys::open_directory(room, kShared).get(), stored, kShared,
                   [](const views::Entry& entry) { return is_filter_table(entry.path); });
  for (const MadeRepository& made : repositories.made) {
    const std::string number = number_of(made);
    sys::check(::renameat(room, (number + "/made").c_str(), stored, number.c_str()),
               "keep a view's repository");
  }
}

views::Entries restore_repositories(const RestoreOrder& order) {
  if (order.repositories.made.empty()) {
    return {};
  }
  const OpenUmask umask;
  const sys::Fd all_shared =
      views::link_tree(sys::open_directory(order.stored, kShared).get(), order.room, kShared);
  views::Entries added;
  for (const MadeRepository& made : order.repositories.made) {
    const std::string number = number_of(made);
    const sys::Fd shared = sys::open_directory(all_shared.get(), number);
    share_stored_files(made, order.input, shared.get());
    if (!views::try_open_beneath(order.view, made.path, O_PATH | O_DIRECTORY)) {
      continue;  // an earlier run removed its worktree
    }
    sys::Fd git_directory = sys::open_directory(order.stored, number);
    if (made.path.empty()) {
      views::copy_into(git_directory.get(), order.room, number, {.hash = false});
      git_directory = sys::open_directory(order.room, number);
      replay_in_cell(order, made, git_directory.get(), shared.get());
    }
    copy_git_directory(git_directory.get(), order.view, made.path, order.rules.copy, added);
  }
  return added;
}

}  // namespace runwax::git
