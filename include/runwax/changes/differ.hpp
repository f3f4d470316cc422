#pragma once

#include <list>
#include <map>

#include "runwax/cell/helper.hpp"
#include "runwax/changes/take.hpp"

// The differ, from the supervisor's side: a process in a cell, which alone reads what the workload
// left in its views. It is forked before the workload runs, and so has the baselines.
namespace runwax::changes {

class Differ {
 public:
  using Inputs = std::map<int, const Input*>;  // by the descriptor of each one's view

  // Returns at once. The caller has one thread. Without a view, it starts nothing.
  Differ(Inputs inputs, uint64_t max_bytes, Secrets secrets);

  void await_ready();
  // As `take_changes`, with the smallest changes that fit if the disk fills up.
  Taken take(int view, const TakeFiles& files);
  // Of a view that the workload is still writing. A failure leaves `take` as it was.
  Taken take_live(int view, const TakeFiles& files, uint64_t room);
  void dismiss() { processes_.clear(); }

 private:
  void serve() const;
  struct Answer;
  Answer ask(cell::Helper& process, int view, const TakeFiles& files,
             const TakeBounds& bounds) const;

  Inputs inputs_;
  uint64_t max_bytes_;
  Secrets secrets_;
  std::list<cell::Helper> processes_;
};

// What a change set may take of the filesystem that holds this file, so that receipts still fit.
uint64_t room_beside(int file);

}  // namespace runwax::changes
