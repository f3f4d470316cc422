#pragma once

#include "runwax/changes/differ.hpp"
#include "runwax/changes/lasting_home.hpp"
#include "runwax/changes/run_files.hpp"

// Has the differ pack the lasting parts of $HOME, and stores them. For the supervisor, as a part of
// its `Collector`.
namespace runwax::changes {

using Tell = std::function<void(const std::string& note)>;

class HomeKeeper {
 public:
  // Borrows all of them.
  HomeKeeper(const site::PrivateDirectory& data, const LastingHome& home, Differ& differ,
             RunFiles& files)
      : data_(data), home_(home), differ_(differ), files_(files) {}

  // While the workload runs: what is to be kept, if it has changed.
  void save();
  // Once nothing runs in the container. Where that fails, it says why and gives what was saved
  // last.
  json::IfSet<receipt::Kept> store_kept(const Tell& tell);
  // Of a run that ended by itself. Any other may have left them half written.
  void store_caches(const Tell& tell);

 private:
  [[nodiscard]] uint64_t room_for(const LastingHome::Cache& cache) const;

  const site::PrivateDirectory& data_;
  const LastingHome& home_;
  Differ& differ_;
  RunFiles& files_;
  std::optional<digest::Digest> saved_stamp_;
  json::IfSet<receipt::Kept> kept_;
};

}  // namespace runwax::changes
