#pragma once

#include <map>
#include <span>

#include "connection.hpp"
#include "runwax/egress/poller.hpp"
#include "runwax/egress/shares.hpp"
#include "runwax/egress/timetable.hpp"

// The event loop of runwax-broker.
namespace runwax::broker {

// One thread that never blocks on a peer.
class Server {
 public:
  // Takes the descriptors of a Begin, but for the transcript.
  Server(Books& books, TlsContexts& tls, std::span<sys::Fd> descriptors);

  void serve_until_readable(int fd);
  // Once the workload has ended: gives what it has sent this much time to go out.
  egress::Backlog drain(std::chrono::milliseconds time);
  // Cuts what is left.
  void finish();

 private:
  struct Entry {
    egress::Claimant claimant;
    egress::Shares::Slot slot;
    std::unique_ptr<Connection> connection;
  };

  // Waits once, and handles what came. False if the descriptor that ends serving is readable.
  bool turn(std::optional<Clock::time_point> until);
  void handle(uint64_t token);
  // False if none was waiting.
  bool take_handoff();
  egress::Shares::Slot find_slot(const egress::Claimant& claimant);
  void advance(uint64_t id);
  void tell_supervisor();

  Workbench bench_;
  egress::Poller poller_;
  sys::Fd handoffs_;
  sys::Fd bell_;
  sys::Fd spending_news_;
  egress::Shares shares_;
  uint64_t next_id_;
  std::map<uint64_t, Entry> connections_;
  egress::Timetable alarms_;
};

}  // namespace runwax::broker
