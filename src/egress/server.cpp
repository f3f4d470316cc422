#include "runwax/egress/server.hpp"

#include <arpa/nameser.h>
#include <fcntl.h>

#include <algorithm>

#include "runwax/egress/dns.hpp"
#include "runwax/sys/error.hpp"

namespace runwax::egress {
namespace {

enum Token : uint64_t {
  kStop,
  kListener,
  kResolver,
  kDnsStreams,
  kRebuffs,
  kLookups,
  kFirstConnection
};

constexpr int kBatch = 64;
constexpr int kBatchesAtEnd = 64;
// A healthy server that is merely busy keeps its connections.
constexpr std::chrono::seconds kQuietBeforeEviction{1};
constexpr std::chrono::milliseconds kShortagePause{100};
// No event tells that a peer has taken the last bytes.
constexpr std::chrono::milliseconds kPauseForAcknowledgement{5};

void set_listening(const Poller& poller, const Entrance& entrance, bool on) {
  for (const Listener& listener : entrance.listeners) {
    poller.change(listener.socket.get(), kListener, on ? uint32_t{EPOLLIN} : 0);
  }
}

}  // namespace

Server::Server(Settings settings, Allowlist allowlist, Entrance entrance, TrafficClock& clock)
    : context_{std::move(settings), clock, Shares(connections_that_fit())},
      allowlist_(std::move(allowlist)),
      entrance_(std::move(entrance)),
      next_id_(kFirstConnection) {
  const Poller& poller = context_.poller;
  for (const Listener& listener : entrance_.listeners) {
    poller.watch(listener.socket.get(), kListener);
  }
  if (entrance_.resolver) {
    poller.watch(entrance_.resolver.get(), kResolver);
    poller.watch(dns_streams_.fd(), kDnsStreams);
    poller.watch(entrance_.rebuffs.get(), kRebuffs);
  }
  poller.watch(context_.lookups.fd(), kLookups);
  if (const auto& broker = context_.settings.broker) {
    sys::check(::fcntl(broker->socket, F_SETFL, O_NONBLOCK), "prepare the socket to the broker");
  }
}

void Server::serve_until_readable(int fd) {
  context_.poller.watch(fd, kStop);
  while (turn(std::nullopt)) {
  }
  context_.poller.forget(fd);
}

// What is still queued is counted first.
void Server::begin_drain() {
  is_draining_ = true;
  for (const auto take : {&Server::answer_queries, &Server::count_rebuffs,
                          &Server::accept_connections, &Server::answer_streams}) {
    for (int batch = 0; batch < kBatchesAtEnd && (this->*take)(); ++batch) {
    }
  }
  entrance_.listeners.clear();
  for (auto entry = connections_.begin(); entry != connections_.end();) {
    auto& [id, connection] = *entry++;
    connection.begin_drain();
    advance(id);
  }
}

Backlog Server::drain(std::chrono::milliseconds time) {
  const auto deadline = Clock::now() + time;
  if (!is_draining_) {
    begin_drain();
  }
  while (true) {
    Backlog backlog;
    for (const auto& [id, connection] : connections_) {
      connection.add_to(backlog);
    }
    if (backlog.connections == 0 || Clock::now() >= deadline) {
      return backlog;
    }
    turn(std::min(deadline, Clock::now() + kPauseForAcknowledgement));
  }
}

receipt::Traffic Server::finish() {
  drain({});
  for (auto& [id, connection] : connections_) {
    connection.abandon();
  }
  connections_.clear();
  return context_.ledger.traffic();
}

bool Server::turn(std::optional<Clock::time_point> until) {
  bool goes_on = true;
  for (const epoll_event& event : context_.poller.wait(sys::sooner(until, alarms_.next()))) {
    goes_on = goes_on && event.data.u64 != kStop;
    handle(event.data.u64, event.events);
  }
  for (const uint64_t token : alarms_.take_due()) {
    if (token == kListener) {
      set_listening(context_.poller, entrance_, true);
    } else {
      advance(token);
    }
  }
  ring_on_refusal();
  return goes_on;
}

void Server::ring_on_refusal() {
  const size_t listed = context_.ledger.listed_refusals();
  if (std::exchange(refusals_told_, listed) != listed && context_.settings.bell) {
    [[maybe_unused]] const ssize_t written = ::write(*context_.settings.bell, "!", 1);
  }
}

void Server::handle(uint64_t token, uint32_t events) {
  if (token == kListener) {
    accept_connections();
  } else if (token == kResolver) {
    answer_queries();
  } else if (token == kDnsStreams) {
    answer_streams();
  } else if (token == kRebuffs) {
    count_rebuffs();
  } else if (token == kLookups) {
    for (const uint64_t id : context_.lookups.collect()) {
      advance(id);
    }
  } else if (const auto found = connections_.find(token); found != connections_.end()) {
    if ((events & EPOLLERR) != 0) {
      found->second.note_errors();
    }
    if ((events & EPOLLRDHUP) != 0) {
      found->second.note_hangups();
    }
    advance(found->first);
  }
}

void Server::advance(uint64_t id) {
  const auto found = connections_.find(id);
  if (found == connections_.end()) {
    return;
  }
  Connection& connection = found->second;
  connection.advance();
  if (connection.is_over()) {
    remove(id);
  } else {
    alarms_.set(id, connection.wake_time());
    deserted_.set(id, connection.deserted_since());
  }
}

void Server::remove(uint64_t id) {
  connections_.erase(id);
  alarms_.set(id, std::nullopt);
  deserted_.set(id, std::nullopt);
  context_.lookups.forget(id);
}

// Nobody loses a connection to a claimant that holds more.
Seat Server::find_seat(Claimant claimant) {
  Shares& shares = context_.connections;
  Shares::Slot slot = shares.take(claimant);
  const auto latest = Clock::now() - kQuietBeforeEviction;
  const Timetable::Queue& deserted = deserted_.in_order();
  for (auto next = deserted.begin(); !slot && next != deserted.end() && next->first <= latest;) {
    const uint64_t id = (next++)->second;
    Connection& connection = connections_.at(id);
    if (shares.held_by(connection.claimant()) >= shares.held_by(claimant)) {
      connection.evict();
      remove(id);
      slot = shares.take(claimant);
    }
  }
  return {std::move(claimant), std::move(slot)};
}

void Server::admit(sys::Fd inside) {
  const auto place = intended_place(inside.get());
  const std::string* name = place ? allowlist_.name_at(*place) : nullptr;
  const auto* rule = name != nullptr ? allowlist_.rule_for(*name, place->port) : nullptr;
  if (rule == nullptr && place && place->address == entrance_.nameserver &&
      place->port == NS_DEFAULTPORT) {
    return dns_streams_.add(std::move(inside));
  }
  Seat seat = rule != nullptr ? find_seat(Claimant::of(*rule, *name)) : Seat();
  if (!seat.slot) {
    if (name != nullptr) {
      context_.ledger.refused(*name, place->port,
                              rule == nullptr ? reason::kPort : reason::kTooMany);
    }
    return reset_on_close(inside.get());
  }
  const uint64_t id = next_id_++;
  connections_.try_emplace(id, context_, id, std::move(seat), std::move(inside), *name, *rule);
  advance(id);
}

void Server::admit_visit(sys::Fd outside, uint16_t port) {
  Seat seat = is_draining_ ? Seat() : find_seat({std::to_string(port)});
  if (!seat.slot) {
    return reset_on_close(outside.get());
  }
  const uint64_t id = next_id_++;
  connections_.try_emplace(id, context_, id, std::move(seat), std::move(outside), port);
  advance(id);
}

bool Server::accept_connections() {
  bool is_full_batch = false;
  for (const Listener& listener : entrance_.listeners) {
    int count = 0;
    for (; count < kBatch; ++count) {
      sys::Fd peer(
          ::accept4(listener.socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!peer) {
        // The connection stays queued, and would wake us again at once.
        if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
          set_listening(context_.poller, entrance_, false);
          alarms_.set(kListener, Clock::now() + kShortagePause);
        }
        break;
      }
      if (listener.published != 0) {
        admit_visit(std::move(peer), listener.published);
      } else {
        admit(std::move(peer));
      }
    }
    is_full_batch = is_full_batch || count == kBatch;
  }
  return is_full_batch;
}

bool Server::answer_queries() {
  const int socket = entrance_.resolver.get();
  std::string& packet = context_.buffers.scratch;
  for (int count = 0; count < kBatch; ++count) {
    sockaddr_storage storage{};
    auto* asker = reinterpret_cast<sockaddr*>(&storage);
    socklen_t asker_size = sizeof storage;
    const ssize_t size = ::recvfrom(socket, packet.data(), packet.size(), 0, asker, &asker_size);
    if (size < 0) {
      return false;
    }
    if (const auto reply =
            answer_query({packet.data(), static_cast<size_t>(size)}, allowlist_, context_.ledger)) {
      ::sendto(socket, reply->data(), reply->size(), 0, asker, asker_size);
    }
  }
  return true;
}

bool Server::count_rebuffs() {
  for (int count = 0; count < kBatch; ++count) {
    const auto place = next_rebuff(entrance_.rebuffs.get());
    if (!place) {
      return false;
    }
    if (const std::string* name = allowlist_.name_at(*place)) {
      context_.ledger.refused(*name, place->port, reason::kPort);
    }
  }
  return true;
}

}  // namespace runwax::egress
