#include "desk.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "runwax/receipt/marker.hpp"
#include "runwax/sys/log.hpp"
#include "runwax/sys/socket.hpp"
#include "runwax/sys/temporary.hpp"

namespace runwax::supervisor {
namespace {

using messages::LiveAnswer;
using messages::LivePacket;

// A verb sends its order as soon as it has connected.
constexpr std::chrono::seconds kTimeForOrder{2};

bool has_hung_up(int link) {
  pollfd state{link, POLLRDHUP, 0};
  return ::poll(&state, 1, 0) > 0;
}

// Such a supervisor would take the receipt for damage at the journal's end, and could then sign no
// exit, which would cost its run's work.
void require_no_earlier_release(const site::PrivateDirectory& data) {
  const receipt::Writer journal(data);  // no marker is being made or rewritten
  for (const std::string& run_id : receipt::Marker::list(data)) {
    if (const auto marker = receipt::Marker::open(data, run_id);
        marker && marker->held() && !marker->knows_amend()) {
      sys::fail(
          "run {:.12} was begun by an earlier release, whose supervisor cannot read an `amend` "
          "receipt in the journal; try again once that run has ended",
          run_id);
    }
  }
}

}  // namespace

Desk::Desk(const Target& target) : target_(target) {
  try {
    listener_ = sys::bind_socket(
        receipt::Marker::socket_path(target.directories.data, target.run.id), SOCK_SEQPACKET);
    sys::check(::listen(listener_.get(), SOMAXCONN), "listen for orders");
  } catch (const sys::Error& error) {
    // Some filesystems hold no socket. The run is none the less confined.
    listener_.reset();
    sys::log_warning(fmt::format("the run cannot be watched or widened: {}", error.what()));
  }
}

void Desk::open() {
  thread_ = std::thread([this] { serve(); });
}

void Desk::refuse_amendments() {
  const std::scoped_lock lock(amending_);
  has_ended_ = true;
}

void Desk::close() {
  if (thread_.joinable()) {
    closed_.raise();
    thread_.join();
  }
  listener_.reset();
}

void Desk::serve() {
  while (sys::first_readable({closed_.fd(), listener_.get()}) != closed_.fd()) {
    const sys::Fd link(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    try {
      if (!link) {
        sys::first_readable({closed_.fd()}, sys::Clock::now() + kTimeForOrder);
      } else if (sys::first_readable({closed_.fd(), link.get()},
                                     sys::Clock::now() + kTimeForOrder) == link.get()) {
        attend(link.get());
      }
    } catch (const std::exception& error) {
      sys::log_debug(fmt::format("an order: {}", error.what()));
    }
  }
}

void Desk::attend(int link) {
  const auto order = sys::receive_message<LivePacket>(link);
  // A verb that has given up has told its user so, and its order must not take effect later.
  if (!order || order->fds.empty() || has_hung_up(link) ||
      !sys::same_file(sys::stat_fd(order->fds.front().get()),
                      sys::stat_fd(target_.directories.data.fd()))) {
    return;
  }
  LiveAnswer answer;
  try {
    answer = obey(json::deserialize<messages::LiveOrder>("the order", order->text));
  } catch (const sys::Error& error) {
    answer.error = error.what();
  }
  const sys::Fd text = sys::make_memory_file(json::serialize(answer));
  sys::send_message(link, LivePacket::kAnswer, 0, {}, std::array{text.get()});
}

LiveAnswer Desk::obey(const messages::LiveOrder& order) {
  if (!order.allow && !order.extend) {
    const auto [traffic, models] = target_.egress.counts();
    const auto tokens =
        models ? std::optional(receipt::Spending::of(*models).tokens) : std::nullopt;
    return {.status =
                messages::LiveStatus{target_.watch.gauges(tokens), traffic, allowed_, models}};
  }
  const std::scoped_lock lock(amending_);
  if (has_ended_) {
    sys::fail("it has ended");
  }
  require_no_earlier_release(target_.directories.data);
  return order.allow ? allow(*order.allow) : extend(order.extend.value().length);
}

LiveAnswer Desk::allow(const policy::EgressRule& rule) {
  if (target_.egress.has(rule)) {
    return {.amendment = receipt::Amend{.allowed = rule.text()}};
  }
  return amend(target_.egress.prepare_rule(rule), [&] {
    target_.egress.add_rule(rule);
    allowed_.push_back(rule.text());
    if (target_.notices != nullptr) {
      target_.notices->withdraw(rule.text());
    }
  });
}

LiveAnswer Desk::extend(sys::Duration more) {
  const sys::Duration limit = target_.watch.extended_wall(more);
  return amend({.wall_limit = policy::Seconds{limit}}, [&] { target_.watch.set_wall(limit); });
}

// If the last step fails, the receipt says that the run could do more than it could, never less.
LiveAnswer Desk::amend(const receipt::Amend& amendment, const std::function<void()>& enact) {
  receipt::Signer signer;
  const receipt::Anchor anchor = sys::with_context("no receipt could be signed", [&] {
    return receipt::append(target_.directories, signer, target_.run, amendment);
  });
  sys::with_context("the receipt is signed, but it took no effect", enact);
  return {.amendment = amendment, .anchor = anchor};
}

}  // namespace runwax::supervisor
