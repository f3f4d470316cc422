#pragma once

#include <chrono>
#include <map>

#include "runwax/egress/connection.hpp"
#include "runwax/egress/entrance.hpp"

// The event loop of runwax-egress.
namespace runwax::egress {

inline constexpr size_t kMaxConnections = 4096;

// The resolver and the relay: one thread that never blocks on a peer.
class Server {
 public:
  Server(Settings settings, Allowlist allowlist, Entrance entrance, TrafficClock& clock);

  void serve_until_readable(int fd);
  // Counts what is still queued, and gives what the workload has sent `grace` to go out.
  receipt::Traffic finish(std::chrono::milliseconds grace);

 private:
  // Waits once, and handles what came. False if the descriptor that ends serving is readable.
  bool turn(std::optional<Clock::time_point> until);
  void handle(uint64_t token, uint32_t events);
  void advance(uint64_t id);
  void admit(sys::Fd inside);
  // Each takes a bounded batch, and says whether there may be more.
  bool accept_connections();
  bool answer_queries();
  bool count_rebuffs();

  RelayContext context_;
  Allowlist allowlist_;
  Entrance entrance_;
  size_t max_connections_;
  uint64_t next_id_;
  std::map<uint64_t, Connection> connections_;
  std::map<uint64_t, Clock::time_point> alarms_;  // by connection, or for paused listeners
};

}  // namespace runwax::egress
