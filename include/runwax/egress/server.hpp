#pragma once

#include <chrono>
#include <map>

#include "runwax/egress/connection.hpp"
#include "runwax/egress/dns_streams.hpp"
#include "runwax/egress/entrance.hpp"
#include "runwax/egress/timetable.hpp"

// The event loop of runwax-egress.
namespace runwax::egress {

// The resolver and the relay, or the way to the published ports: one thread that never blocks on a
// peer.
class Server {
 public:
  Server(Settings settings, Allowlist allowlist, Entrance entrance, TrafficClock& clock);

  void serve_until_readable(int fd);
  std::vector<AllowedEndpoint> allow(const policy::EgressRule& rule) {
    return allowlist_.add(rule);
  }
  [[nodiscard]] receipt::Traffic traffic() const { return context_.ledger.traffic(); }
  // Once the workload has ended: gives what it has sent this much time to go out.
  Backlog drain(std::chrono::milliseconds time);
  // Cuts what is left.
  receipt::Traffic finish();

 private:
  // Waits once, and handles what came. False if the descriptor that ends serving is readable.
  bool turn(std::optional<Clock::time_point> until);
  void begin_drain();
  void ring_on_refusal();
  void handle(uint64_t token, uint32_t events);
  void advance(uint64_t id);
  void remove(uint64_t id);
  // Its slot is empty if the claimant has its share, and no deserted connection makes room.
  Seat find_seat(Claimant claimant);
  void admit(sys::Fd inside);
  void admit_visit(sys::Fd outside, uint16_t port);
  // Each takes a bounded batch, and says whether there may be more.
  bool accept_connections();
  bool answer_queries();
  bool answer_streams() { return dns_streams_.answer(allowlist_, context_.ledger); }
  bool count_rebuffs();

  RelayContext context_;
  Allowlist allowlist_;
  Entrance entrance_;
  DnsStreams dns_streams_;
  uint64_t next_id_;
  size_t refusals_told_ = 0;
  bool is_draining_ = false;
  std::map<uint64_t, Connection> connections_;
  Timetable alarms_;    // by connection, or for paused listeners
  Timetable deserted_;  // the connections whose clients have closed, by their last progress
};

}  // namespace runwax::egress
