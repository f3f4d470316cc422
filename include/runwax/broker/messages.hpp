#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runwax/policy/secrets.hpp"
#include "runwax/receipt/spending.hpp"
#include "runwax/receipt/traffic.hpp"
#include "runwax/refusal/refusal.hpp"

// What `create` and then the supervisor tell runwax-broker, and what it replies, in that order.
namespace runwax::broker {

// It has two replies: a Greeting, and then a Ready.
struct Setup {
  static constexpr int kVersion = 1;

  std::map<std::string, policy::Secret> secrets;  // all of the plan's, since none may be recorded
  std::vector<policy::RequestRule> requests;
  std::vector<policy::EgressRule> places;
  std::string ca_file;
  std::optional<uint64_t> budget;
  // What the engine gives the workload, which must not hold a value that the broker is to keep.
  std::vector<std::string> arguments;
  std::vector<std::string> variables;
};

struct Greeting {
  json::IfSet<RefusalParts> refusal;
  std::map<std::string, std::string> placeholders;  // by the secret's name
};

struct Ready {
  std::string authority;  // its certificate, in PEM
  json::IfSet<digest::Digest> ca_file;
  std::map<std::string, policy::SecretMark> marks;  // by the secret's name
};

// The reply is `true`, from inside the cell.
struct Begin {
  static constexpr int kVersion = 1;

  // The descriptors that come with it. The last is there only if tokens are counted. Under a
  // budget, a receipt::Spending is written to the pipe before it whenever that may have changed.
  enum Descriptor : uint8_t { kHandoffs, kTrafficClock, kBell, kSpendingNews, kTranscript };

  uint64_t room_for_transcript = 0;
};

// Every later order is an egress::Order. This is the reply to any but a drain.
struct Report {
  receipt::Traffic traffic;
  std::vector<receipt::ModelUse> models;
  uint64_t recorded = 0;  // requests in the transcript; these two come with the last report
  uint64_t omitted = 0;
};

}  // namespace runwax::broker
