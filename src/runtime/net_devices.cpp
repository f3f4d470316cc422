#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <sys/socket.h>

#include <optional>
#include <set>

#include "duties.hpp"
#include "runwax/sys/error.hpp"
#include "runwax/sys/file.hpp"
#include "runwax/sys/process.hpp"

namespace runwax::runtime {
namespace {

template <typename Plain>
std::string bytes_of(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Plain>
Plain leading(std::string_view bytes) {
  Plain value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string attribute(uint16_t type, std::string_view payload) {
  std::string bytes = bytes_of(rtattr{static_cast<uint16_t>(RTA_LENGTH(payload.size())), type});
  bytes += payload;
  bytes.resize(RTA_ALIGN(bytes.size()));
  return bytes;
}

// The routing socket of the network namespace in which it was made. libmnl cannot serve here:
// `runwax` is static, and distributions ship that library only as a shared one.
class Netlink {
 public:
  Netlink()
      : socket_(sys::check(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE),
                           "open netlink")) {}

  // Gives the bodies of the replies.
  std::vector<std::string> request(uint16_t type, int flags, std::string_view body,
                                   std::string_view doing) const {
    constexpr int kMostDumps = 100;
    for (int attempt = 0; attempt < kMostDumps; ++attempt) {
      if (auto replies = request_once(type, flags, body, doing)) {
        return std::move(*replies);
      }
    }
    sys::fail("{}: they changed during each of {} tries", doing, kMostDumps);
  }

 private:
  // Nothing if a change interrupted the dump, which may then lack entries.
  std::optional<std::vector<std::string>> request_once(uint16_t type, int flags,
                                                       std::string_view body,
                                                       std::string_view doing) const {
    const nlmsghdr header{static_cast<uint32_t>(NLMSG_LENGTH(body.size())), type,
                          static_cast<uint16_t>(NLM_F_REQUEST | flags), 0, 0};
    sys::write_all(socket_.get(), bytes_of(header).append(body));
    std::vector<std::string> replies;
    std::string buffer(size_t{64} << 10, '\0');
    bool interrupted = false;
    while (true) {
      const ssize_t size =
          sys::check(::recv(socket_.get(), buffer.data(), buffer.size(), 0), "{}", doing);
      for (std::string_view rest(buffer.data(), static_cast<size_t>(size));
           rest.size() >= sizeof header;) {
        const auto reply = leading<nlmsghdr>(rest);
        const std::string_view payload = rest.substr(0, reply.nlmsg_len).substr(sizeof header);
        interrupted = interrupted || (reply.nlmsg_flags & NLM_F_DUMP_INTR) != 0;
        if (reply.nlmsg_type == NLMSG_ERROR || reply.nlmsg_type == NLMSG_DONE) {
          if (const int code = leading<int>(payload); code < 0) {
            sys::fail_with(-code, "{}", doing);
          }
          return interrupted ? std::nullopt : std::optional(std::move(replies));
        }
        replies.emplace_back(payload);
        rest.remove_prefix(std::min<size_t>(NLMSG_ALIGN(reply.nlmsg_len), rest.size()));
      }
    }
  }

  sys::Fd socket_;
};

std::set<int> link_indexes(const Netlink& netlink) {
  std::set<int> indexes;
  for (const std::string& link :
       netlink.request(RTM_GETLINK, NLM_F_DUMP, bytes_of(ifinfomsg{}), "list links")) {
    indexes.insert(leading<ifinfomsg>(link).ifi_index);
  }
  return indexes;
}

// The same address on another link. Its label would have to match the link's name.
std::string readdressed(std::string_view address, int index) {
  auto header = leading<ifaddrmsg>(address);
  header.ifa_index = static_cast<uint32_t>(index);
  std::string body = bytes_of(header);
  for (address.remove_prefix(sizeof header); address.size() >= sizeof(rtattr);) {
    const auto next = leading<rtattr>(address);
    const std::string_view whole =
        address.substr(0, RTA_ALIGN(std::max<size_t>(next.rta_len, sizeof next)));
    if (next.rta_type == IFA_ADDRESS || next.rta_type == IFA_LOCAL ||
        next.rta_type == IFA_BROADCAST || next.rta_type == IFA_FLAGS ||
        next.rta_type == IFA_RT_PRIORITY) {
      body += whole;
    }
    address.remove_prefix(whole.size());
  }
  return body;
}

std::string name_attribute(const std::string& name) {
  return attribute(IFLA_IFNAME, {name.c_str(), name.size() + 1});
}

int find_link(const Netlink& netlink, const std::string& name) {
  const auto found = netlink.request(
      RTM_GETLINK, NLM_F_ACK, bytes_of(ifinfomsg{}) + name_attribute(name), "find the device");
  return leading<ifinfomsg>(found.at(0)).ifi_index;
}

bool has_link(const Netlink& netlink, const std::string& name) {
  try {
    find_link(netlink, name);
    return true;
  } catch (const sys::Error& error) {
    if (error.code() != ENODEV) {
      throw;
    }
    return false;
  }
}

// The kernel moves a device before it looks at the new name, and nothing may move it back. A
// virtual one would then go with the failed container's namespace.
void require_movable(const Netlink& host, const Netlink& inside,
                     const std::vector<spec::NetDevice>& devices) {
  std::set<std::string> names;
  for (const spec::NetDevice& device : devices) {
    sys::with_context("linux.netDevices." + device.host_name, [&] {
      find_link(host, device.host_name);
      const bool is_template = device.name.find("%d") != std::string::npos;
      if (!is_template && (!names.insert(device.name).second || has_link(inside, device.name))) {
        sys::fail("the container has another device named {}", device.name);
      }
    });
  }
}

// The spec: its permanent global addresses go with it, and it is brought up.
void move_net_device(const Netlink& host, const Netlink& inside, int target,
                     const spec::NetDevice& device) {
  const int index = find_link(host, device.host_name);
  std::vector<std::string> addresses =
      host.request(RTM_GETADDR, NLM_F_DUMP, bytes_of(ifaddrmsg{}), "list addresses");
  std::erase_if(addresses, [&](const std::string& address) {
    const auto header = leading<ifaddrmsg>(address);
    return static_cast<int>(header.ifa_index) != index ||
           (header.ifa_flags & IFA_F_PERMANENT) == 0 || header.ifa_scope != RT_SCOPE_UNIVERSE;
  });

  const std::set<int> before = link_indexes(inside);
  host.request(RTM_NEWLINK, NLM_F_ACK,
               bytes_of(ifinfomsg{.ifi_index = index}) +
                   attribute(IFLA_NET_NS_FD, bytes_of(target)) + name_attribute(device.name),
               "move it into the container as " + device.name);
  for (const int moved : link_indexes(inside)) {
    if (before.contains(moved)) {
      continue;
    }
    for (const std::string& address : addresses) {
      inside.request(RTM_NEWADDR, NLM_F_ACK | NLM_F_CREATE, readdressed(address, moved),
                     "restore an address");
    }
    inside.request(
        RTM_NEWLINK, NLM_F_ACK,
        bytes_of(ifinfomsg{.ifi_index = moved, .ifi_flags = IFF_UP, .ifi_change = IFF_UP}),
        "bring it up");
  }
}

}  // namespace

void move_net_devices(pid_t process, const std::vector<spec::NetDevice>& devices) {
  if (devices.empty()) {
    return;
  }
  sys::run_in_child([&] {
    const Netlink host;
    const sys::Fd target =
        sys::open_file(AT_FDCWD, fmt::format("/proc/{}/ns/net", process), O_RDONLY);
    sys::check(::setns(target.get(), CLONE_NEWNET),
               "linux.netDevices: enter the network namespace");
    const Netlink inside;
    require_movable(host, inside, devices);
    for (const spec::NetDevice& device : devices) {
      sys::with_context("linux.netDevices." + device.host_name,
                        [&] { move_net_device(host, inside, target.get(), device); });
    }
  });
}

}  // namespace runwax::runtime
