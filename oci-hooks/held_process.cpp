#include "held_process.hpp"

#include <chrono>
#include <thread>

#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/procfs.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::hook {

HeldProcess::HeldProcess(pid_t pid)
    : pid_(pid),
      directory_(sys::Procfs().open(std::to_string(pid), O_PATH | O_DIRECTORY)),
      status_(read("status")),
      root_(sys::with_context("look into the process, whose program must be readable",
                              [&] { return open("root", O_PATH | O_DIRECTORY); })) {
  const auto is_in_state = [&](char letter) {
    return sys::find_field(status_, "State").value_or("").starts_with(letter);
  };
  // The freezer of cgroup v1 hides the stop for as long as a `pause` or a `kill --all` lasts.
  while (is_in_state('D')) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    status_ = read("status");
  }
  if (!is_in_state('t') || status_number("TracerPid") != status_number("PPid")) {
    sys::fail("the process is not held");
  }
}

sys::Fd HeldProcess::open(const std::string& path, int flags) const {
  return sys::open_file(directory_.get(), path, flags);
}

std::string HeldProcess::read(const std::string& path) const {
  return sys::read_file(directory_.get(), path);
}

std::string HeldProcess::read_link(const std::string& path) const {
  return sys::read_link(directory_.get(), path);
}

uint64_t HeldProcess::status_number(std::string_view key, int base) const {
  const std::string_view line = sys::find_field(status_, key).value_or("");
  const auto number = sys::parse_number<uint64_t>(line.substr(0, line.find('\t')), base);
  if (!number) {
    sys::fail("the kernel does not report the process's {}", key);
  }
  return *number;
}

}  // namespace runwax::hook
