#include "runwax/egress/lookups.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <resolv.h>
#include <sys/eventfd.h>

#include <deque>
#include <mutex>
#include <thread>

#include "runwax/sys/error.hpp"
#include "runwax/sys/fd.hpp"
#include "runwax/sys/text.hpp"

namespace runwax::egress {
namespace {

constexpr size_t kMaxLookupThreads = 16;
constexpr size_t kMaxAddresses = 16;
// getaddrinfo does not say how long an answer holds.
constexpr std::chrono::seconds kKeepAnswer{10};
constexpr std::chrono::milliseconds kKeepFailure{500};

std::vector<Address> look_up(const Lookup& lookup) {
  // `_res` is this thread's. A final dot would do the same, but /etc/hosts would not match it.
  ::res_init();
  if (lookup.is_complete) {
    _res.options &= ~static_cast<unsigned long>(RES_DNSRCH | RES_DEFNAMES);
  }
  const addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  std::vector<Address> addresses;
  if (::getaddrinfo(lookup.name.c_str(), nullptr, &hints, &list) != 0) {
    return addresses;
  }
  for (const addrinfo* one = list; one != nullptr; one = one->ai_next) {
    const Address address = Endpoint::from_socket_address(one->ai_addr).address;
    if (addresses.size() < kMaxAddresses && !sys::contains(addresses, address)) {
      addresses.push_back(address);
    }
  }
  ::freeaddrinfo(list);
  return addresses;
}

// A connection from the host to itself passes by the firewall that guards it from outside. A public
// address on the loopback device is not counted: a shared address is put there to be served to all.
Answer answer_with(std::vector<Address> addresses) {
  ifaddrs* list = nullptr;
  if (addresses.empty() || ::getifaddrs(&list) != 0) {
    return {};
  }
  Answer answer{std::move(addresses)};
  for (const ifaddrs* one = list; one != nullptr; one = one->ifa_next) {
    const int family = one->ifa_addr != nullptr ? one->ifa_addr->sa_family : AF_UNSPEC;
    if ((family == AF_INET || family == AF_INET6) && (one->ifa_flags & IFF_LOOPBACK) == 0) {
      const Address address = Endpoint::from_socket_address(one->ifa_addr).address;
      if (sys::contains(answer.addresses, address)) {
        answer.own.push_back(address);
      }
    }
  }
  ::freeifaddrs(list);
  return answer;
}

}  // namespace

struct Lookups::Shared {
  void work() {
    std::unique_lock lock(mutex);
    while (!waiting.empty()) {
      Lookup lookup = std::move(waiting.front());
      waiting.pop_front();
      lock.unlock();
      Answer answer = answer_with(look_up(lookup));
      lock.lock();
      answers.emplace_back(std::move(lookup.name), std::move(answer));
      ::eventfd_write(bell.get(), 1);
    }
    --threads;
  }

  sys::Fd bell{sys::check(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")};
  std::mutex mutex;
  size_t threads = 0;
  std::deque<Lookup> waiting;
  std::vector<std::pair<std::string, Answer>> answers;
};

Lookups::Lookups() : shared_(std::make_shared<Shared>()) {}

int Lookups::fd() const {
  return shared_->bell.get();
}

const Answer* Lookups::find(const Lookup& lookup, uint64_t asker) {
  Entry& entry = entries_[lookup.name];
  if (Clock::now() < entry.expires) {
    return &entry.answer;
  }
  if (entry.askers.empty()) {
    const std::lock_guard lock(shared_->mutex);
    if (shared_->threads < kMaxLookupThreads) {
      std::thread(&Shared::work, shared_).detach();
      ++shared_->threads;
    }
    shared_->waiting.push_back(lookup);
  }
  entry.askers.insert(asker);
  return nullptr;
}

std::vector<uint64_t> Lookups::collect() {
  const std::lock_guard lock(shared_->mutex);
  eventfd_t rings = 0;
  ::eventfd_read(fd(), &rings);
  std::vector<uint64_t> askers;
  for (auto& [name, answer] : std::exchange(shared_->answers, {})) {
    Entry& entry = entries_[name];
    askers.insert(askers.end(), entry.askers.begin(), entry.askers.end());
    const auto expires = Clock::now() + (answer.addresses.empty() ? kKeepFailure : kKeepAnswer);
    entry = {std::move(answer), expires};
  }
  return askers;
}

}  // namespace runwax::egress
