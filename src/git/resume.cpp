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
#include "runwax/sys/temporary.hpp"
#include "runwax/views/entry_list.hpp"
#include "runwax/views/linked_tree.hpp"

namespace runwax::git {
namespace {

constexpr std::chrono::hours kTimeToReplay{1};
constexpr const char* kShared = "shared";
constexpr const char* kReplayed = "replayed";  // in the room: the main repository
constexpr const char* kInCell = "/work";

std::string number_of(const MadeRepository& made) {
  return std::string(sys::base_name(made.shared));
}

views::Entries replay_in_cell(const RestoreOrder& order, const MadeRepository& made,
                              const LeftWork& work, int shared) {
  const std::string& program = order.repositories.program;
  const sys::Fd own_mount =
      sys::clone_mount(sys::open_directory(order.room, kReplayed).get(), sys::Depth::kTop);
  const sys::Fd shared_mount = sys::clone_mount(shared, sys::Depth::kTop);
  cell::Cell cell = narrow_cell(program, order.rules.private_directories);
  cell.mounts = {{own_mount.get(), kInCell, /*writable=*/true}, {shared_mount.get(), made.shared}};
  const Words texts = cell::run_for_texts(cell, {work.bundle, work.contents}, kTimeToReplay, [&] {
    ::mkdir((std::string(kInCell) + "/objects/pack").c_str(), 0755);
    return Words{replay_work(Git::isolated(program, kInCell), made, work)};
  });
  return views::read_entries(sys::make_memory_file(texts.at(0)).get());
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

views::Entries restore_repositories(const RestoreOrder& order, const views::Baseline& input,
                                    const LeftWork& work) {
  if (order.repositories.made.empty()) {
    return {};
  }
  const OpenUmask umask;
  const sys::Fd all_shared =
      views::link_tree(sys::open_directory(order.stored, kShared).get(), order.room, kShared);
  views::Entries checked_out;
  for (const MadeRepository& made : order.repositories.made) {
    const sys::Fd shared = sys::open_directory(all_shared.get(), number_of(made));
    share_stored_files(made, input, shared.get());
    if (made.path.empty()) {
      views::copy_into(sys::open_directory(order.stored, number_of(made)).get(), order.room,
                       kReplayed, {.hash = false});
      checked_out = replay_in_cell(order, made, work, shared.get());
    }
  }
  return checked_out;
}

void place_repositories(const RestoreOrder& order, int view, views::Entries& entries) {
  for (const MadeRepository& made : order.repositories.made) {
    // An earlier run may have removed its worktree.
    if (views::try_open_beneath(view, made.path, O_PATH | O_DIRECTORY)) {
      const sys::Fd directory = made.path.empty()
                                    ? sys::open_directory(order.room, kReplayed)
                                    : sys::open_directory(order.stored, number_of(made));
      copy_git_directory(directory.get(), view, made.path, order.rules.copy, entries);
    }
  }
}

}  // namespace runwax::git
