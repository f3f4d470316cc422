#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runwax/spec/resources.hpp"
#include "runwax/sys/fd.hpp"

// Intel RDT's shares of cache and memory bandwidth. For `runwax` and `runwax-plan`.
namespace runwax::cgroup {

// A container's place in Intel RDT's resctrl file system.
struct RdtGroup {
  std::string directory;
  bool shared = false;     // named by closID, so it outlives the container
  std::string monitoring;  // a directory, or empty

  static RdtGroup locate(const spec::IntelRdt& rdt, const std::string& container_id);
  void create(const spec::IntelRdt& rdt) const;
  void write_schemata(const spec::IntelRdt& rdt) const;
  void open_tasks(std::vector<sys::Fd>& tasks) const;
  void destroy() const;
};

// Whether every domain that `wanted` sets has that value in `present`.
bool schemata_match(std::string_view wanted, std::string_view present);

}  // namespace runwax::cgroup
