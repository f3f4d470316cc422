#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runwax/sys/fd.hpp"

// Unix sockets. A path may be longer than sockaddr_un allows. For any process.
namespace runwax::sys {

// Connected, and keeping message boundaries.
std::pair<Fd, Fd> make_socket_pair();
Fd connect_socket(const std::string& path, int type);
Fd bind_socket(const std::string& path, int type);

void send_with_fds(int socket, std::string_view bytes, std::span<const int> fds);

struct Received {
  std::string bytes;  // empty once the peer has gone
  std::vector<Fd> fds;
};

// Fails on a message of more than `limit` bytes or sixteen descriptors.
Received receive_with_fds(int socket, size_t limit);

}  // namespace runwax::sys
