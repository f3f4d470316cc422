#include "runwax/messages/live.hpp"

#include <sys/socket.h>

#include "runwax/receipt/marker.hpp"
#include "runwax/sys/message.hpp"
#include "runwax/sys/socket.hpp"

namespace runwax::messages {

const policy::LimitRow* Gauge::row() const {
  const std::string_view wanted = name == receipt::Outcome::kTtl ? "wall" : std::string_view(name);
  const auto* const found = std::ranges::find(policy::kLimits, wanted, &policy::LimitRow::name);
  return found == policy::kLimits.end() ? nullptr : found;
}

LiveAnswer ask_supervisor(const site::PrivateDirectory& data, const std::string& run_id,
                          const LiveOrder& order, sys::Clock::duration patience) {
  constexpr size_t kMaxAnswerBytes = size_t{16} << 20;
  std::optional<sys::Message<LivePacket>> answer;
  try {
    const sys::Fd link = sys::connect_socket(receipt::Marker::socket_path(data, run_id),
                                             SOCK_SEQPACKET | SOCK_NONBLOCK);
    sys::send_message(link.get(), LivePacket::kOrder, 0, json::serialize(order),
                      std::array{data.fd()});
    if (sys::first_readable({link.get()}, sys::Clock::now() + patience) < 0) {
      sys::fail_with(ETIMEDOUT, "wait for the supervisor of run {:.12}", run_id);
    }
    answer = sys::receive_message<LivePacket>(link.get());
  } catch (const sys::Error& error) {
    if (error.code() != EPIPE && error.code() != ECONNRESET) {
      throw;
    }
  }
  if (!answer || answer->fds.empty()) {
    sys::fail_with(ECONNREFUSED, "ask the supervisor of run {:.12}", run_id);
  }
  return json::deserialize<LiveAnswer>("the supervisor's answer",
                                       sys::read_all(answer->fds.front().get(), kMaxAnswerBytes));
}

}  // namespace runwax::messages
