#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Reading a cgroup, which may be removed at any moment. For whichever process holds a `Cgroup`.
namespace runwax::cgroup {

// Trimmed. Nothing if the file or the cgroup is not there, or `directory` is empty.
std::optional<std::string> read_control(const std::string& directory, std::string_view file);
// Also nothing for "max".
std::optional<uint64_t> read_number(const std::string& directory, std::string_view file);
// From a file of "key number" lines.
std::optional<uint64_t> read_field(const std::string& directory, std::string_view file,
                                   std::string_view key);
void write_control(const std::string& directory, std::string_view file, std::string_view value);
// False for a path that is missing, or closed to a rootless caller. Any other failure of the call
// is an error: taken for absence, it would leave a hierarchy and its rules out.
bool was_found(int result, const std::string& path);
bool path_exists(const std::string& path);

// Children before their parent. `name` is the cgroup's in `parent`. A workload can nest cgroups
// deeper than a path can name, hence the descriptors.
using Visitor = std::function<void(int cgroup, int parent, const std::string& name)>;
void visit_tree(const std::string& directory, const Visitor& visit);
std::optional<std::string> read_control_at(int cgroup, const std::string& file);
// Sorted, child cgroups included, without those that the caller's PID namespace hides.
std::vector<pid_t> list_processes(const std::string& directory);

// For a change that the kernel does not announce: pauses that start very short, and double.
class Backoff {
 public:
  explicit Backoff(std::chrono::seconds patience);
  // False once the time is up.
  bool pause();
  [[nodiscard]] std::chrono::milliseconds time_left() const;

 private:
  std::chrono::steady_clock::time_point deadline_;
  std::chrono::microseconds step_{50};
};

}  // namespace runwax::cgroup
