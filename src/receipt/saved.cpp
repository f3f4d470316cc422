#include "runwax/receipt/saved.hpp"

#include "runwax/sys/temporary.hpp"

namespace runwax::receipt {
namespace {

constexpr const char* kSavedNote = "saved.note";

struct SavedNote {
  static constexpr int kVersion = 1;

  std::vector<ChangeSummary> changes;
};

}  // namespace

std::vector<ChangeSummary> read_saved(const site::PrivateDirectory& data,
                                      const std::string& run_id) {
  const auto all = data.try_subdirectory(kChangesDirectory);
  const auto run = all ? all->try_subdirectory(run_id) : std::nullopt;
  const sys::Fd file = run ? run->try_open_file(kSavedNote, O_RDONLY) : sys::Fd();
  if (!run || !file) {
    return {};
  }
  auto changes =
      json::deserialize<SavedNote>(run->path() + "/" + kSavedNote, sys::read_all(file.get()))
          .changes;
  for (ChangeSummary& set : changes) {
    set.incomplete = true;
  }
  return changes;
}

void write_saved(const site::PrivateDirectory& run, const std::vector<ChangeSummary>& changes) {
  sys::replace_under_lock(run.fd(), kSavedNote, json::serialize(SavedNote{changes}), 0600,
                          sys::Durability::kSynced);
}

void remove_saved(const site::PrivateDirectory& run) {
  ::unlinkat(run.fd(), kSavedNote, 0);
}

bool has_saved(const site::PrivateDirectory& changes, const std::string& run_id) {
  return sys::try_stat(changes.fd(), run_id + "/" + kSavedNote).has_value();
}

}  // namespace runwax::receipt
