#pragma once

#include <optional>
#include <string>

#include "runwax/cgroup/copies.hpp"
#include "runwax/runtime/creation.hpp"
#include "runwax/site/directories.hpp"

// Finds the memory for a run's copies before they are made, and has them charged to the run, so
// that starting it ends no other. This runs in `create`.
namespace runwax::planned {

class CopyRoom {
 public:
  // Borrows both.
  CopyRoom(const site::PrivateDirectory& data, runtime::Creation& creation)
      : data_(data), creation_(creation) {}
  CopyRoom(const CopyRoom&) = delete;
  CopyRoom& operator=(const CopyRoom&) = delete;
  ~CopyRoom();

  // Before each copy into memory, with one thread. Refuses one that does not fit beside those that
  // other runs of this data directory are making, and waits for those if that decides it.
  void admit(const std::string& label, uint64_t bytes);
  // After the last, and before a process is forked that stays.
  void finish();

 private:
  void reserve(const std::string& label, uint64_t bytes);
  void release() const;
  void stand_first_for_the_killer();

  const site::PrivateDirectory& data_;
  runtime::Creation& creation_;
  sys::Fd ledger_;
  uint64_t admitted_ = 0;
  uint64_t reserved_until_ = 0;  // in terms of `admitted_`
  std::optional<cgroup::CopiesVisit> visit_;
  std::optional<std::string> own_oom_score_;
};

}  // namespace runwax::planned
