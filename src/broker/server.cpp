#include "server.hpp"

#include <malloc.h>

#include "runwax/sys/error.hpp"
#include "runwax/sys/socket.hpp"

namespace runwax::broker {
namespace {

enum Token : uint64_t { kOrders, kHandoffs, kTrim, kLaterTrim, kFirstConnection };

constexpr size_t kMaxHandoffBytes = 1024;
constexpr std::chrono::milliseconds kLongestTurn{50};
constexpr std::chrono::milliseconds kPauseWhileDraining{5};
// What a burst of requests has taken is given back once it is over, and again once the transcript
// has them.
constexpr uint64_t kBytesOfBurst = uint64_t{1} << 20;
constexpr std::chrono::milliseconds kPauseBeforeTrim{300};
constexpr std::chrono::seconds kPauseBeforeLaterTrim{3};

}  // namespace

Server::Server(Books& books, TlsContexts& tls, std::span<sys::Fd> descriptors)
    : bench_{books, tls, egress::TrafficClock(std::move(descriptors[Begin::kTrafficClock]))},
      handoffs_(std::move(descriptors[Begin::kHandoffs])),
      bell_(std::move(descriptors[Begin::kBell])),
      spending_news_(std::move(descriptors[Begin::kSpendingNews])),
      shares_(egress::connections_that_fit()),
      next_id_(kFirstConnection) {
  poller_.watch(handoffs_.get(), kHandoffs);
}

void Server::serve_until_readable(int fd) {
  poller_.watch(fd, kOrders);
  while (turn(std::nullopt)) {
  }
  poller_.forget(fd);
}

bool Server::turn(std::optional<Clock::time_point> until) {
  const auto events = poller_.wait(sys::sooner(until, alarms_.next()));
  std::vector<uint64_t> due = alarms_.take_due();
  for (const epoll_event& event : events) {
    if (const uint64_t token = event.data.u64; !sys::contains(due, token)) {
      due.push_back(token);
    }
  }
  // However much work a workload has queued, orders are answered in time. Connections that must
  // wait get times long past, so that they are first in the next turn.
  Clock::time_point place_in_line;
  const auto end_of_turn = Clock::now() + kLongestTurn;
  for (const uint64_t id : due) {
    if (id >= kFirstConnection && Clock::now() >= end_of_turn) {
      alarms_.set(id, place_in_line += Clock::duration(1));
    } else {
      handle(id);
    }
  }
  if (bench_.bytes_moved >= kBytesOfBurst) {
    bench_.bytes_moved = 0;
    alarms_.set(kTrim, Clock::now() + kPauseBeforeTrim);
    alarms_.set(kLaterTrim, Clock::now() + kPauseBeforeLaterTrim);
  }
  tell_supervisor();
  return !sys::contains(due, kOrders);
}

void Server::handle(uint64_t token) {
  try {
    if (token == kHandoffs) {
      take_handoff();
    } else if (token == kTrim || token == kLaterTrim) {
      ::malloc_trim(0);
    } else {
      advance(token);
    }
  } catch (const std::bad_alloc&) {
    connections_.erase(token);
  }
}

// A connection that is not taken is closed, which its client sees.
bool Server::take_handoff() {
  if (!handoffs_ || sys::first_readable({handoffs_.get()}, Clock::now()) < 0) {
    return false;
  }
  sys::Received packet = sys::receive_with_fds(handoffs_.get(), kMaxHandoffBytes);
  if (packet.bytes.empty()) {
    handoffs_.reset();
    return false;
  }
  const auto handoff = json::deserialize<egress::Handoff>("the handoff", packet.bytes);
  const auto claimant = egress::Claimant::of(handoff.rule, handoff.name);
  egress::Shares::Slot slot = find_slot(claimant);
  if (!slot) {
    Rules(bench_.books, handoff.name, handoff.rule.port)
        .note({handoff.name, egress::reason::kTooMany});
    return true;
  }
  const uint64_t id = next_id_++;
  auto connection = std::make_unique<Connection>(bench_, handoff, std::move(packet.fds.at(0)),
                                                 std::move(packet.fds.at(1)));
  for (const int socket : connection->sockets()) {
    poller_.watch(socket, id, egress::Poller::kEdges);
  }
  connections_[id] = {claimant, std::move(slot), std::move(connection)};
  return true;
}

// The oldest connection whose client has left makes room, unless its name holds less than this one.
egress::Shares::Slot Server::find_slot(const egress::Claimant& claimant) {
  egress::Shares::Slot slot = shares_.take(claimant);
  for (auto entry = connections_.begin(); !slot && entry != connections_.end();) {
    auto& [id, other] = *entry++;
    if (shares_.held_by(other.claimant) >= shares_.held_by(claimant) &&
        other.connection->is_deserted()) {
      other.connection->abandon();
      alarms_.set(id, std::nullopt);
      connections_.erase(uint64_t{id});
      slot = shares_.take(claimant);
    }
  }
  return slot;
}

void Server::advance(uint64_t id) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) {
    return;
  }
  Connection& connection = *found->second.connection;
  connection.advance();
  alarms_.set(id, connection.is_over() ? std::nullopt : connection.wake_time());
  if (connection.is_over()) {
    connections_.erase(found);
  }
}

// Neither pipe blocks. The supervisor reads the news for as long as it can end the run.
void Server::tell_supervisor() {
  Books& books = bench_.books;
  if (std::exchange(books.has_missed_news, false)) {
    [[maybe_unused]] const ssize_t written = ::write(bell_.get(), "!", 1);
  }
  if (std::exchange(books.has_token_news, false) && books.has_budget && books.meter) {
    const auto spending = receipt::Spending::of(books.meter->use());
    [[maybe_unused]] const ssize_t written =
        ::write(spending_news_.get(), &spending, sizeof spending);
  }
}

egress::Backlog Server::drain(std::chrono::milliseconds time) {
  const auto deadline = Clock::now() + time;
  while (take_handoff()) {
  }
  if (!std::exchange(bench_.is_draining, true)) {
    for (const auto& [id, entry] : connections_) {
      alarms_.set(id, Clock::now());
    }
  }
  for (auto until = Clock::now();; until = Clock::now() + kPauseWhileDraining) {
    turn(until);
    egress::Backlog backlog;
    for (const auto& [id, entry] : connections_) {
      entry.connection->add_to(backlog);
    }
    if (backlog.connections == 0 || Clock::now() >= deadline) {
      return backlog;
    }
  }
}

void Server::finish() {
  for (const auto& [id, entry] : connections_) {
    entry.connection->abandon();
  }
  connections_.clear();
  bench_.books.list_unused_places();
}

}  // namespace runwax::broker
