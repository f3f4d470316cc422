#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/sys/fd.hpp"

// Bounded, typed messages between our own processes, over a socket pair. `Kind` is the enum of one
// conversation. A message with no descriptor is a plain write, so it also fits a pipe. For any
// process.
namespace runwax::sys {

inline constexpr size_t kMaxMessageText = 4000;

template <typename Kind>
struct Message {
  Kind kind{};
  int64_t value = 0;
  std::string text;
  std::vector<Fd> fds;
};

// Longer text is cut.
void send_raw_message(int fd, uint32_t kind, int64_t value, std::string_view text,
                      std::span<const int> fds);
std::optional<Message<uint32_t>> receive_raw_message(int socket);
// Uses read alone, which even a strict seccomp profile allows. Descriptors are dropped.
std::optional<Message<uint32_t>> read_raw_message(int fd);

template <typename Kind>
void send_message(int fd, Kind kind, int64_t value = 0, std::string_view text = {},
                  std::span<const int> fds = {}) {
  send_raw_message(fd, static_cast<uint32_t>(kind), value, text, fds);
}

template <typename Kind>
std::optional<Message<Kind>> typed_message(std::optional<Message<uint32_t>> raw) {
  if (!raw) {
    return std::nullopt;
  }
  return Message<Kind>{static_cast<Kind>(raw->kind), raw->value, std::move(raw->text),
                       std::move(raw->fds)};
}

// Each gives nothing once the peer has gone.
template <typename Kind>
std::optional<Message<Kind>> receive_message(int socket) {
  return typed_message<Kind>(receive_raw_message(socket));
}

template <typename Kind>
std::optional<Message<Kind>> read_message(int fd) {
  return typed_message<Kind>(read_raw_message(fd));
}

}  // namespace runwax::sys
