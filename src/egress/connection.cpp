#include "runwax/egress/connection.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "runwax/egress/brokered.hpp"
#include "runwax/egress/handoff.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/socket.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::egress {
namespace {

constexpr std::chrono::seconds kConnectTimeout{30};
constexpr std::chrono::milliseconds kPauseForBroker{10};
constexpr int kReadsInTurn = 256;
// Either side may reset a connection while a few bytes are under way, such as TLS's farewell.
constexpr uint64_t kBytesWorthTelling = uint64_t{16} << 10;

bool has_condition(int socket, short condition) {
  pollfd state{socket, condition, 0};
  return ::poll(&state, 1, 0) > 0 && (state.revents & condition) != 0;
}

// By a reset, or since its peer has taken all and closed too.
bool is_closed(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  return ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) < 0 ||
         info.tcpi_state == TCP_CLOSE;
}

// In one of the socket's two queues, which `request` names.
uint64_t queued_bytes(const sys::Fd& socket, unsigned long request) {
  int bytes = 0;
  return socket && ::ioctl(socket.get(), request, &bytes) == 0 ? static_cast<uint64_t>(bytes) : 0;
}

}  // namespace

const std::vector<policy::EgressRule>& RelayContext::brokered_places() const {
  static const std::vector<policy::EgressRule> none;
  return settings.broker ? settings.broker->places : none;
}

void reset_on_close(int socket) {
  const linger at_once{1, 0};
  ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

Connection::Connection(RelayContext& context, uint64_t id, Seat seat, sys::Fd inside,
                       std::string name, const policy::EgressRule& rule)
    : context_(context),
      id_(id),
      seat_(std::move(seat)),
      inside_(std::move(inside)),
      name_(std::move(name)),
      rule_(&rule),
      port_(rule.port),
      brokered_name_(brokered_name(context.brokered_places(), name_, port_)),
      deadline_(Clock::now() + kConnectTimeout),
      screen_(name_),
      outbound_(context.buffers, seat_.claimant, &screen_),
      inbound_(context.buffers, seat_.claimant) {
  context_.poller.watch(inside_.get(), id_, Poller::kEdges);
}

Connection::Connection(RelayContext& context, uint64_t id, Seat seat, sys::Fd outside,
                       uint16_t port)
    : context_(context),
      id_(id),
      seat_(std::move(seat)),
      outside_(std::move(outside)),
      port_(port),
      stage_(Stage::kDialing),
      deadline_(Clock::now() + kConnectTimeout),
      dial_(Dial({Address::from_ipv4(INADDR_LOOPBACK), Address::parse("::1").value()}, port)),
      screen_(name_),
      outbound_(context.buffers, seat_.claimant),
      inbound_(context.buffers, seat_.claimant) {
  tune_socket(outside_.get());
  context_.poller.watch(outside_.get(), id_, Poller::kEdges);
}

// The way out is made without waiting for the workload's first bytes, since with some protocols
// the server speaks first. None of them goes out unscreened.
void Connection::advance() {
  try {
    if (inside_ && stage_ != Stage::kOpen && !brokered_name_) {
      screen_opening();
    }
    has_set_out_ = true;
    if (stage_ == Stage::kResolving) {
      resolve();
    }
    if (stage_ == Stage::kFindingProxy) {
      find_proxy();
    }
    if (stage_ == Stage::kDialing) {
      dial();
    }
    if (stage_ == Stage::kTunnelling && is_tunnel_open(outside_.get(), context_.buffers.scratch)) {
      finish_way_out();
    }
    if (stage_ == Stage::kHandingOff) {
      hand_off();
    }
    if (stage_ == Stage::kOpen) {
      relay();
    } else if (!is_over() && Clock::now() >= deadline_) {
      fail();
    }
  } catch (const std::exception&) {
    fail();
  }
}

void Connection::screen_opening() {
  outbound_.read_ahead(inside_.get());
  if (const auto& objection = screen_.objection()) {
    refuse_opening(objection->name, objection->reason);
  }
}

void Connection::resolve() {
  const auto& proxy = context_.settings.proxy;
  const auto literal = Address::parse(name_);
  if (proxy && proxy->resolves_names && !literal && !rule_->may_be_private) {
    tunnel_place_ = fmt::format("{}:{}", name_, port_);
    stage_ = Stage::kFindingProxy;
    return;
  }
  const bool is_chosen = rule_->kind == policy::EgressRule::Kind::kSuffix;
  const Answer* found =
      literal ? nullptr
              : context_.lookups.find({name_, rule_->host, /*is_complete=*/is_chosen}, id_);
  if (!literal && found == nullptr) {
    return;
  }
  std::vector<Address> addresses = literal ? std::vector{*literal} : found->addresses;
  const auto is_private = [&](const Address& address) {
    return address.is_private() || (found != nullptr && sys::contains(found->own, address));
  };
  if (addresses.empty()) {
    return fail();
  }
  if (!literal && !rule_->may_be_private) {
    std::erase_if(addresses, is_private);
  }
  if (addresses.empty()) {
    return refuse(name_, reason::kPrivate);
  }
  keep_to_broker(addresses);
  if (addresses.empty()) {
    return refuse(name_, reason::kBypass);
  }
  if (proxy && std::none_of(addresses.begin(), addresses.end(), is_private)) {
    // What this host can route says nothing of the proxy, and every proxy has IPv4.
    std::stable_partition(addresses.begin(), addresses.end(), std::mem_fn(&Address::is_ipv4));
    tunnel_place_ = Endpoint{addresses.front(), port_}.text();
    stage_ = Stage::kFindingProxy;
    return;
  }
  dial_.emplace(addresses, port_);
  stage_ = Stage::kDialing;
}

// No other connection reaches a server of the broker's, and what the broker takes for an address
// leads to no other.
void Connection::keep_to_broker(std::vector<Address>& addresses) const {
  const auto meant = Address::parse(brokered_name_.value_or(""));
  std::erase_if(addresses, [&](const Address& address) {
    return brokered_name_ ? meant && address != meant
                          : bypasses_broker(context_.brokered_places(), {address, port_});
  });
}

void Connection::find_proxy() {
  const Settings::Proxy& proxy = *context_.settings.proxy;
  if (const Answer* answer = context_.lookups.find({proxy.host, /*party=*/{}}, id_)) {
    dial_.emplace(answer->addresses, proxy.port);
    stage_ = Stage::kDialing;
  }
}

void Connection::dial() {
  sys::Fd& far_end = rule_ != nullptr ? outside_ : inside_;
  far_end = dial_->advance([&](int socket) { context_.poller.watch(socket, id_, Poller::kEdges); },
                           [&] { return context_.connections.take(seat_.claimant); });
  if (!far_end) {
    return;
  }
  dial_.reset();
  if (tunnel_place_.empty()) {
    return finish_way_out();
  }
  request_tunnel(outside_.get(), tunnel_place_, context_.settings.proxy->authorization);
  stage_ = Stage::kTunnelling;
}

void Connection::finish_way_out() {
  if (!brokered_name_) {
    return open();
  }
  stage_ = Stage::kHandingOff;
  // A close would not do it, since the sockets live on in the broker.
  context_.poller.forget(inside_.get());
  context_.poller.forget(outside_.get());
}

void Connection::hand_off() {
  try {
    sys::send_with_fds(context_.settings.broker.value().socket,
                       json::serialize(Handoff{brokered_name_.value(), *rule_}),
                       std::array{inside_.get(), outside_.get()});
    stage_ = Stage::kOver;
  } catch (const sys::Error& error) {
    // Both mean that the broker has yet to take earlier ones.
    if (error.code() != EAGAIN && error.code() != ETOOMANYREFS) {
      throw;
    }
  }
}

void Connection::open() {
  traffic_ =
      rule_ != nullptr ? &context_.ledger.reached(name_, *rule_) : &context_.ledger.served(port_);
  ++traffic_->connections;
  stage_ = Stage::kOpen;
  if (!inside_) {
    abort();
  }
}

// A flow whose sink has failed stops, and the other still passes on what that peer had sent: a
// server may answer and close while a request is being written.
void Connection::pump_both_ways() {
  const auto pump = [](Flow& flow, const Flow& reverse, int source, int sink, uint64_t& moved) {
    if (!flow.is_over()) {
      flow.pump(source, sink, moved);
      // A write has taken the source's error, so this end may be a reset.
      if (flow.state() == Flow::State::kEnded && reverse.state() != Flow::State::kCut) {
        ::shutdown(sink, SHUT_WR);
      }
    }
  };
  pump(outbound_, inbound_, inside_.get(), outside_.get(), traffic_->bytes_sent);
  if (!is_draining_) {
    return pump(inbound_, outbound_, outside_.get(), inside_.get(), traffic_->bytes_received);
  }
  // A byte for the workload's closed socket would reset it, with all that it still holds. But a
  // server may not read on until its answers are taken.
  std::string& scratch = context_.buffers.scratch;
  for (int reads = 0;
       reads < kReadsInTurn && ::recv(outside_.get(), scratch.data(), scratch.size(), 0) > 0;
       ++reads) {
  }
}

void Connection::relay() {
  const uint64_t moved_before = traffic_->bytes_sent + traffic_->bytes_received;
  screen_.hear(inbound_.first_bytes());
  if (const auto time = screen_.doubt_ends(); time && *time <= Clock::now()) {
    screen_.end_doubt();
  }
  pump_both_ways();
  if (traffic_->bytes_sent + traffic_->bytes_received != moved_before) {
    context_.clock.note_traffic();
    last_progress_ = Clock::now();
  }
  if (outbound_.source_failed() ||
      (inbound_.state() == Flow::State::kCut && !inbound_.source_failed())) {
    note_cut(kBytesWorthTelling);
  }
  if (const auto& objection = screen_.objection()) {
    refuse(objection->name, objection->reason);
  } else if (is_draining_) {
    end_if_drained();
  } else if (outbound_.state() == Flow::State::kEnded && inbound_.state() == Flow::State::kEnded) {
    stage_ = Stage::kOver;
  } else if (outbound_.source_failed() || inbound_.source_failed() ||
             (outbound_.is_over() && inbound_.is_over())) {
    abort();
  }
}

void Connection::end_if_drained() {
  if (is_closed(outside_.get())) {
    note_cut(kBytesWorthTelling);
    abort();
  } else if (!is_sending() && outbound_.state() == Flow::State::kEnded &&
             inbound_.state() == Flow::State::kEnded) {
    stage_ = Stage::kOver;
  } else if (!is_sending()) {
    abort();
  }
}

void Connection::note_cut(uint64_t least_bytes) {
  if (!is_cut_ && stage_ == Stage::kOpen && undelivered() >= least_bytes) {
    is_cut_ = true;
    traffic_->cut = traffic_->cut.value_or(0) + 1;
  }
}

void Connection::note_errors() {
  if (stage_ == Stage::kOpen && has_condition(inside_.get(), POLLERR)) {
    note_cut(kBytesWorthTelling);
    inbound_.cut();
  }
  if (stage_ == Stage::kOpen && has_condition(outside_.get(), POLLERR)) {
    outbound_.cut();
  }
}

void Connection::note_hangups() {
  const sys::Fd& client = rule_ != nullptr ? inside_ : outside_;
  has_client_closed_ = has_client_closed_ || has_condition(client.get(), POLLRDHUP);
}

std::optional<Clock::time_point> Connection::deserted_since() const {
  return has_client_closed_ ? std::optional(last_progress_) : std::nullopt;
}

// The stream's end counts as a byte in the queue.
uint64_t Connection::unacknowledged() const {
  const uint64_t queued = stage_ == Stage::kOpen ? queued_bytes(outside_, TIOCOUTQ) : 0;
  const bool is_shut =
      outbound_.state() == Flow::State::kEnded && inbound_.state() != Flow::State::kCut;
  return is_shut && queued > 0 ? queued - 1 : queued;
}

uint64_t Connection::undelivered() const {
  return queued_bytes(inside_, FIONREAD) + outbound_.in_transit() + unacknowledged();
}

bool Connection::is_sending() const {
  return !is_over() && (!outbound_.is_over() || unacknowledged() > 0);
}

void Connection::add_to(Backlog& backlog) const {
  if (is_sending()) {
    ++backlog.connections;
    backlog.bytes += undelivered();
    backlog.bytes_sent += traffic_ != nullptr ? traffic_->bytes_sent : 0;
  }
}

void Connection::begin_drain() {
  is_draining_ = true;
  // Its pipe and its turns are of no more use. A flow that has ended or failed stays so.
  inbound_.stop();
}

void Connection::abandon() {
  if (is_sending()) {
    note_cut(1);
    fail();
  }
}

// A client that still reads must not take this for the reply's end.
void Connection::evict() {
  abandon();
  abort();
}

std::optional<Clock::time_point> Connection::wake_time() const {
  if (stage_ == Stage::kHandingOff) {
    return Clock::now() + kPauseForBroker;
  }
  if (stage_ != Stage::kOpen) {
    return std::min(deadline_, dial_ ? dial_->next_attempt().value_or(deadline_) : deadline_);
  }
  if (outbound_.state() == Flow::State::kBusy || inbound_.state() == Flow::State::kBusy) {
    return Clock::time_point();
  }
  return screen_.doubt_ends();
}

void Connection::refuse(std::string_view name, std::string_view why) {
  context_.ledger.refused(name, port_, why);
  abort();
}

// A lookup, a SYN or a request to the proxy cannot be called back. So the way out is seen through,
// and the ledger says where it led.
void Connection::refuse_opening(std::string_view name, std::string_view why) {
  if (!has_set_out_) {
    return refuse(name, why);
  }
  context_.ledger.refused(name, port_, why);
  reset_on_close(inside_.get());
  inside_.reset();
  has_client_closed_ = true;
}

void Connection::fail() {
  if (stage_ == Stage::kResolving) {
    context_.ledger.failed(name_, port_, reason::kUnresolved);
  } else if (stage_ == Stage::kHandingOff) {
    context_.ledger.failed(name_, port_, reason::kBroker);
  } else if (stage_ < Stage::kOpen && rule_ != nullptr) {
    context_.ledger.failed(name_, port_,
                           tunnel_place_.empty() ? reason::kUnreachable : reason::kProxy);
  }
  abort();
}

void Connection::abort() {
  for (const int socket : {inside_.get(), outside_.get()}) {
    if (socket >= 0) {
      reset_on_close(socket);
    }
  }
  stage_ = Stage::kOver;
}

}  // namespace runwax::egress
