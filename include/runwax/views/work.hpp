#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>

// Long jobs: spreading them over cores, and showing how far they are. For `runwax-plan`.
namespace runwax::views {

// Calls `job` with each index below `count`; if `large`, on all cores. Passes the first failure on.
void for_each_index(size_t count, bool large, const std::function<void(size_t)>& job);

// Such as "1.5 GiB".
std::string describe_size(uint64_t bytes);

// A line on stderr, if that is a terminal and the job has taken over a second.
class Progress {
 public:
  Progress(std::string activity, uint64_t total_bytes);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Safe on any thread.
  void advance(uint64_t bytes);

 private:
  std::string activity_;
  uint64_t total_;
  bool on_terminal_;
  std::mutex mutex_;
  uint64_t done_ = 0;
  bool shown_ = false;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace runwax::views
