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
  // As `take_changes`.
  Taken take(int view, const TakeFiles& files);
  void dismiss() { processes_.clear(); }

 private:
  void serve() const;
  Taken ask(cell::Helper& process, int view, const TakeFiles& files) const;

  Inputs inputs_;
  uint64_t max_bytes_;
  Secrets secrets_;
  std::list<cell::Helper> processes_;
};

}  // namespace runwax::changes
