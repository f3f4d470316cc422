#pragma once

#include <functional>
#include <memory>

#include "runwax/checkpoint/checkpoint.hpp"

// One run of CRIU. It takes its options on the command line, but only its RPC protocol hands over
// a terminal, so it is started as a worker, and libcriu sends the request. For `runwax-plan`.
namespace runwax::checkpoint {

enum class Action { kDump, kPreDump, kRestore };

// A point at which CRIU waits for us.
struct Notice {
  std::string_view name;  // such as "post-dump"
  pid_t pid = 0;          // of the first process, in a restore
  sys::Fd terminal;       // the master, with "orphan-pts-master"
};

struct Request {
  Action action = Action::kDump;
  std::string images;
  pid_t target = 0;  // of a dump
  std::vector<std::string> flags;
  std::vector<int> descriptors;  // that the flags name
  // The next three prepare CRIU's process in this order. The first runs in ours, and the last may
  // add flags.
  std::function<void(pid_t)> place;
  launch::Steps steps;
  std::function<void(std::vector<std::string>& flags)> prepare;
  std::function<void(Notice)> notify;  // if it fails, CRIU undoes its work
};

class Criu {
 public:
  // Fails unless CRIU is installed. Changes nothing.
  Criu(Options options, const spec::Config& config);

  // Fails with the errors in CRIU's log.
  void run(Request request) const;

 private:
  template <typename Result, typename... Arguments>
  Result call(const char* function, Arguments... arguments) const;
  [[nodiscard]] pid_t start(Request& request, int socket, int output) const;
  [[nodiscard]] bool converse(const Request& request, sys::Fd socket) const;

  Options options_;
  std::string settings_;  // CRIU's configuration file, if any
  std::unique_ptr<void, int (*)(void*)> library_;
};

}  // namespace runwax::checkpoint
