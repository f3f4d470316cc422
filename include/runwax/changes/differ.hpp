#pragma once

#include <list>
#include <map>

#include "runwax/cell/helper.hpp"
#include "runwax/changes/lasting_home.hpp"
#include "runwax/changes/take.hpp"

// The differ, from the supervisor's side: a process in a cell, which alone reads what the workload
// left in its views. It is forked before the workload runs, and so has the baselines.
namespace runwax::changes {

struct PackOrder {
  std::optional<size_t> cache;  // its place among the caches; nothing: what is kept
  uint64_t room = 0;
  std::optional<digest::Digest> unless;
};

class Differ {
 public:
  using Inputs = std::map<int, const Input*>;  // by the descriptor of each one's view

  // Returns at once. The caller has one thread. With nothing to read, it starts nothing.
  Differ(Inputs inputs, const LastingHome& home, uint64_t max_bytes, Secrets secrets);

  void await_ready();
  // As `take_changes`, with the smallest changes that fit if the disk fills up. Fails with ENOSPC
  // if those would be less than `least_room`.
  Taken take(int view, const TakeFiles& files, uint64_t least_room);
  // Of a view that the workload is still writing. Calls `overdue` if that takes too long.
  Taken take_live(int view, const TakeFiles& files, uint64_t room,
                  const std::function<void()>& overdue);
  // As `pack_home`.
  Packed pack(const PackOrder& order, int file);
  [[nodiscard]] bool has_ended() const { return processes_.empty(); }
  void dismiss() { processes_.clear(); }

 private:
  void serve() const;
  Taken ask(int view, const TakeFiles& files, const TakeBounds& bounds,
            const std::function<void()>& overdue = {});
  [[nodiscard]] std::chrono::seconds time_for(int view, const TakeBounds& bounds) const;

  Inputs inputs_;
  const LastingHome& home_;
  uint64_t max_bytes_;
  Secrets secrets_;
  std::list<cell::Helper> processes_;
};

}  // namespace runwax::changes
