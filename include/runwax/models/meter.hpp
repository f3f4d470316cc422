#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runwax/policy/requests.hpp"
#include "runwax/receipt/model_use.hpp"
#include "runwax/sys/fd.hpp"

// Reads the requests to a model's API and their replies as they pass: it counts tokens, holds them
// to the budget, and writes the transcript. This runs in the broker, and touches no socket.
namespace runwax::models {

// One request to a model, and its reply. It is accounted for when it is destroyed at the latest.
class Call {
 public:
  Call() = default;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call() = default;

  // The body, as the workload sends it. False if there is no room to record it, and then these
  // bytes must not go out.
  [[nodiscard]] virtual bool take_request(std::string_view bytes) = 0;
  virtual void end_request() = 0;
  // The server has said that it did not begin to work on the request.
  virtual void note_unprocessed() = 0;

  // The reply may begin before the request has ended. Its body is decoded already. The last two
  // fail on a malformed stream, and then those bytes must not reach the workload.
  virtual void begin_reply(unsigned status, std::string_view content_type) = 0;
  virtual void take_reply(std::string_view bytes) = 0;
  virtual void end_reply() = 0;

  // Whether the reply must be read on although the workload has hung up. Only its end has all its
  // tokens. But the provider charges for the rest, so that is done only under a budget.
  [[nodiscard]] virtual bool needs_rest() const = 0;
};

// Why no more requests may go to a model.
enum class Stop : char { kSpent = 's', kUnknown = 'u' };

// The totals of a transcript that has been written out.
struct Written {
  uint64_t requests = 0;
  uint64_t omitted = 0;
};

// Well within the time that the supervisor gives the broker to finish.
inline constexpr std::chrono::seconds kPatience{20};

struct Books;

// For one thread. It must outlive its calls.
class Meter {
 public:
  struct Setup {
    std::optional<uint64_t> budget;
    sys::Fd transcript;  // an empty file; there is none if no name has an `api`
    uint64_t room = 0;   // the most bytes that it may take
    // Gives the text without the value of any secret. Any thread may call it.
    std::function<std::string(std::string)> redact;
    std::function<void(Stop)> on_stop;  // called once, and only under a budget
  };
  struct Request {
    policy::Api api = policy::Api::kAnthropic;
    std::string name;
    std::string method;
    std::string path;  // decoded, without the query, and with no "." or ".." segment
    std::string content_encoding;
  };

  explicit Meter(Setup setup);
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter();

  // Null for a request that costs no tokens, such as one that lists the models.
  std::unique_ptr<Call> begin(const Request& request);
  [[nodiscard]] bool has_stopped() const;
  // So far, with what the open calls have shown.
  [[nodiscard]] std::vector<receipt::ModelUse> use() const;
  // Once every call is gone. Waits until the transcript is written. After `patience` that goes
  // on without the bodies of requests.
  Written finish(std::chrono::milliseconds patience = kPatience);

 private:
  std::unique_ptr<Books> books_;
};

}  // namespace runwax::models
