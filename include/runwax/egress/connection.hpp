#pragma once

#include <optional>
#include <string>

#include "runwax/egress/dial.hpp"
#include "runwax/egress/flow.hpp"
#include "runwax/egress/ledger.hpp"
#include "runwax/egress/poller.hpp"
#include "runwax/egress/settings.hpp"

// One connection of the workload's, from its first bytes to its end. For runwax-egress.
namespace runwax::egress {

// What all connections use.
struct RelayContext {
  [[nodiscard]] const std::vector<policy::EgressRule>& brokered_places() const;

  Settings settings;
  TrafficClock& clock;
  Shares connections;
  Poller poller;
  Lookups lookups;
  Buffers buffers;
  Ledger ledger;
};

// Makes the socket's close a reset, so that its peer cannot mistake a failure for an end.
void reset_on_close(int socket);

// A connection's place among those of the run.
struct Seat {
  Claimant claimant;
  Shares::Slot slot;
};

// One connection of the workload's to an allowed place, from its accept to its close, or until the
// broker has it.
class Connection {
 public:
  // `id` is the token of its sockets.
  Connection(RelayContext& context, uint64_t id, Seat seat, sys::Fd inside, std::string name,
             const policy::EgressRule& rule);
  // The other way: a visit from the host to a published port. The caller is in the run's network.
  Connection(RelayContext& context, uint64_t id, Seat seat, sys::Fd outside, uint16_t port);

  // Does whatever can be done now. Any failure ends this connection alone.
  void advance();
  void note_errors();
  void note_hangups();
  // The workload has ended, and only what it has sent matters from here on.
  void begin_drain();
  // The run is over.
  void abandon();
  // Another connection needs its seat.
  void evict();

  [[nodiscard]] bool is_over() const { return stage_ == Stage::kOver; }
  [[nodiscard]] const Claimant& claimant() const { return seat_.claimant; }
  // When it last made progress, if its client has closed. TCP does not tell whether that client
  // still waits for a reply.
  [[nodiscard]] std::optional<Clock::time_point> deserted_since() const;
  // Adds itself if bytes of the workload's may still have to go out.
  void add_to(Backlog& backlog) const;
  // When to advance even if no socket stirs.
  [[nodiscard]] std::optional<Clock::time_point> wake_time() const;

 private:
  enum class Stage { kResolving, kFindingProxy, kDialing, kTunnelling, kHandingOff, kOpen, kOver };

  void screen_opening();
  void resolve();
  void keep_to_broker(std::vector<Address>& addresses) const;
  void find_proxy();
  void dial();
  void finish_way_out();
  void hand_off();
  void open();
  void relay();
  void pump_both_ways();
  void end_if_drained();
  void note_cut(uint64_t least_bytes);
  [[nodiscard]] uint64_t unacknowledged() const;
  [[nodiscard]] uint64_t undelivered() const;
  [[nodiscard]] bool is_sending() const;
  void refuse(std::string_view name, std::string_view why);
  void refuse_opening(std::string_view name, std::string_view why);
  void fail();
  void abort();

  RelayContext& context_;
  uint64_t id_;
  Seat seat_;
  sys::Fd inside_;  // closed early if its opening is refused
  sys::Fd outside_;
  std::string name_;
  const policy::EgressRule* rule_ = nullptr;  // null in a visit
  uint16_t port_;
  std::optional<std::string> brokered_name_;  // if it is the broker's
  Stage stage_ = Stage::kResolving;
  Clock::time_point deadline_;
  Clock::time_point last_progress_ = Clock::now();
  bool has_client_closed_ = false;
  bool has_set_out_ = false;
  bool is_draining_ = false;
  bool is_cut_ = false;
  std::string tunnel_place_;  // empty without a proxy
  std::optional<Dial> dial_;
  receipt::Traffic::Reached* traffic_ = nullptr;
  Screen screen_;
  Flow outbound_;
  Flow inbound_;
};

}  // namespace runwax::egress
