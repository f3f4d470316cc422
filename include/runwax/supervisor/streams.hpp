#pragma once

#include <array>
#include <vector>

#include "runwax/json/value.hpp"
#include "runwax/messages/hook.hpp"
#include "runwax/policy/policy.hpp"
#include "runwax/runtime/pending_process.hpp"

// A planned process holds none of the engine's descriptors. It gets pipes or a terminal of its own,
// and the supervisor stands between the two.
namespace runwax::supervisor {

// The supervisor's ends, each by the number of the stream. One that is not needed is empty.
struct Streams {
  std::array<sys::Fd, 3> engine;
  std::array<sys::Fd, 3> workload;
  // The workload's side of its terminal, which would otherwise hang up whenever nobody has it open.
  sys::Fd terminal;

  [[nodiscard]] std::vector<sys::Fd*> ends();
  [[nodiscard]] std::vector<int> descriptors();
};

class StreamWiring {
 public:
  // Adds what gives the process its ends.
  StreamWiring(const runtime::ProcessOptions& options, bool terminal, policy::Stdin::Kind input,
               runtime::Additions& additions);

  // The far side of the terminal that the engine gets, if any.
  [[nodiscard]] int engine_terminal() const { return terminal_ ? streams_.engine[1].get() : -1; }
  // Where the engine gets stderr.
  [[nodiscard]] int engine_errors() const {
    return streams_.engine[streams_.engine[2] ? 2 : 1].get();
  }

  struct Connected {
    Streams streams;
    messages::StreamIds identities;
  };
  // Once the process is made. Takes its terminal, and leaves the engine's in that place.
  Connected connect(runtime::PendingProcess& process);
  // Once the container is built.
  void close_process_ends() { process_ends_ = {}; }

 private:
  void open_engine_terminal(bool relays_input);

  bool terminal_;
  bool foreground_;
  policy::Stdin::Kind input_;
  Streams streams_;
  std::array<sys::Fd, 3> process_ends_;
  sys::Fd engine_master_;
};

}  // namespace runwax::supervisor
