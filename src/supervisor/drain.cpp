#include "drain.hpp"

#include <thread>

#include "runwax/receipt/phrases.hpp"

namespace runwax::supervisor {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kDrainStep = 100ms;
// For a peer that takes nothing, and for a connection that has nothing to give yet.
constexpr sys::Clock::duration kLongestStall = 30s;
constexpr sys::Clock::duration kLongestSilence = 2s;
// Whoever asks the run to stop kills it a few seconds later, and its changes are yet to be stored.
constexpr sys::Clock::duration kTimeOnceCalledOff = 2s;

}  // namespace

void drain_last_bytes(Egress& egress, sys::Deadline end,
                      const std::function<bool()>& is_called_off) {
  const sys::Clock::time_point began = sys::Clock::now();
  sys::Clock::time_point moved = began;
  for (egress::Backlog last; !end || sys::Clock::now() < *end;) {
    const egress::Backlog backlog = egress.drain(kDrainStep);
    const sys::Clock::time_point now = sys::Clock::now();
    moved = std::exchange(last, backlog) == backlog ? moved : now;
    if (backlog.connections == 0 ||
        now >= moved + (backlog.bytes > 0 ? kLongestStall : kLongestSilence) ||
        (now >= began + kTimeOnceCalledOff && is_called_off())) {
      return;
    }
    std::this_thread::sleep_for(1ms);  // the desk gets its turn with the relay
  }
}

std::vector<std::string> describe_cuts(const receipt::Traffic& traffic) {
  std::vector<std::string> lines;
  for (const receipt::Traffic::Reached& one : traffic.reached) {
    if (one.cut) {
      lines.push_back(fmt::format("{}: {}", receipt::describe_destination(one.name, one.port),
                                  receipt::describe_cut(*one.cut)));
    }
  }
  for (const receipt::Traffic::Served& one : json::or_default(traffic.served)) {
    if (one.cut) {
      lines.push_back(
          fmt::format("published port {}: {}", one.port, receipt::describe_cut(*one.cut)));
    }
  }
  return lines;
}

}  // namespace runwax::supervisor
