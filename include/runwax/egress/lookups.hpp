#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "runwax/egress/address.hpp"
#include "runwax/egress/traffic_clock.hpp"

// Looks allowed names up on the host, on threads, since getaddrinfo blocks. For runwax-egress.
namespace runwax::egress {

struct Lookup {
  std::string name;
  bool is_complete = false;  // the host's search domains are not tried after it
};

struct Answer {
  std::vector<Address> addresses;  // the best first, or none if the name has none
  std::vector<Address> own;        // those of them that a network card of this host has
};

// Names resolved as the host resolves them, in threads, since getaddrinfo blocks.
class Lookups {
 public:
  Lookups();

  // Readable when `collect` has something.
  [[nodiscard]] int fd() const;
  // Null while the lookup is under way: then `collect` gives `asker` once it is worth asking again.
  const Answer* find(const Lookup& lookup, uint64_t asker);
  std::vector<uint64_t> collect();

 private:
  struct Shared;

  struct Entry {
    Answer answer;
    Clock::time_point expires;
    std::set<uint64_t> askers;
  };

  std::shared_ptr<Shared> shared_;  // with the threads, which cannot be stopped
  std::map<std::string, Entry> entries_;
};

}  // namespace runwax::egress
